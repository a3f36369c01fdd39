"""Launch the kernels that are built on `rows.cuh`."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array
from gpurt.devices.cuda.support.launch import WARP, blocks_for, kernel
from gpurt.limits import REMEMBERED

_KEPT = 8  # the values that a thread holds in registers
_BLOCK, _LARGEST_BLOCK = 128, 1024
_FILLS_THE_GPU = 1 << 15  # threads


def launch_rows(
    file: str, name: str, rows: int, length: int, *arguments: Any, interleaved: bool = False
) -> None:
    """Launch a kernel whose first parameters are `i64 rows, i64 length`. None is a null pointer.

    If rows are `interleaved` in memory, neighbouring threads do better to take neighbouring rows.
    """
    if rows and length:
        grid, block, sizes = _sizes(rows, length, interleaved)
        kernel(file, name)(grid, block, sizes + arguments)


@functools.lru_cache(REMEMBERED)
def _sizes(rows: int, length: int, interleaved: bool) -> tuple[tuple[Any, ...], ...]:
    wanted = -(-length // (_KEPT if length > WARP * _KEPT else 2))
    if length <= WARP * _KEPT:
        wanted = min(wanted, WARP)
    if interleaved:
        wanted = min(wanted, -(-_FILLS_THE_GPU // rows))
    width = min(1 << (wanted - 1).bit_length(), _LARGEST_BLOCK)
    height = _BLOCK // width if width <= WARP else 1
    return (blocks_for(rows, height),), (width, height), (np.int64(rows), np.int64(length))


def packed(x: Array | None, dtype: np.dtype) -> Array | None:
    return None if x is None else cupy.ascontiguousarray(x, dtype)
