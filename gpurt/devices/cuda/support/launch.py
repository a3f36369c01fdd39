"""Compile kernels on first use, and launch them on the current stream."""

from __future__ import annotations

import functools
import threading
from typing import Any

import cupy
import numpy as np

from gpurt.devices.cuda.support import sources

WARP, BLOCK = 32, 256
MAX_BLOCKS = 1 << 16  # flat kernels stride over the rest
MAX_GRID_YZ = 65535
_SMALL_BLOCK = 64  # the least that can fill a multiprocessor

_C_TYPES = {
    "bool": "bool",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "uint16": "u16",
    "uint32": "u32",
    "uint64": "u64",
    "float16": "half",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
}
_compiling = threading.Lock()  # NVRTC's first load is not safe from several threads


@functools.cache
def c_type(dtype: Any) -> str:
    """The name that `common.cuh` (or `half.cuh`) gives to a dtype."""
    return _C_TYPES[np.dtype(dtype).name]


def c_bits(dtype: Any) -> str:
    """A type of the same size, for kernels that only move elements."""
    return f"Bits<{np.dtype(dtype).itemsize}>"


def compile_kernel(source: str, name: str) -> Any:
    """The kernel `name`, which may instantiate a template, for the current device."""
    return _compiled(source, name, cupy.cuda.runtime.getDevice())


@functools.cache
def _compiled(source: str, name: str, device: int) -> Any:
    with _compiling:
        module = cupy.RawModule(code=source, options=("--std=c++17",), name_expressions=[name])
        return module.get_function(name)


@cupy.memoize(for_each_device=True)
def kernel(file: str, name: str) -> Any:
    """A kernel from `kernels_cuda/`; call it with `(grid, block, arguments)`."""
    return compile_kernel(sources.read(file), name)


def blocks_for(count: int, per_block: int = BLOCK) -> int:
    return min(-(-count // per_block), MAX_BLOCKS)


def launch_flat(file: str, name: str, count: int, *arguments: Any) -> None:
    """Launch a kernel whose first parameter is `i64 count` and which loops by `grid_range`.

    Arrays must be contiguous, and scalars numpy scalars of the parameter's exact type.
    None is a null pointer.
    """
    if count:
        kernel(file, name)((blocks_for(count),), (BLOCK,), (np.int64(count), *arguments))


def launch_spread(file: str, name: str, count: int, *arguments: Any) -> None:
    """The same in small blocks, so that a few busy threads reach every multiprocessor."""
    if count:
        blocks = -(-count // _SMALL_BLOCK)
        grid = (blocks if blocks < MAX_BLOCKS else MAX_BLOCKS,)
        kernel(file, name)(grid, (_SMALL_BLOCK,), (np.int64(count), *arguments))


@cupy.memoize(for_each_device=True)
def multiprocessors() -> int:
    return cupy.cuda.Device().attributes["MultiProcessorCount"]


@cupy.memoize(for_each_device=True)
def capability() -> int:
    """75 for sm_75. Tensor cores take bfloat16 and TF32 from 80 on."""
    return int(cupy.cuda.Device().compute_capability)
