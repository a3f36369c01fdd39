"""Share the rows of a matrix among threads, in blocks that stay in the cache."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace

_BLOCK = 1 << 16  # elements
_WORTH_THREADS = 1 << 18


def for_blocks(xp: Namespace, rows: int, length: int, task: Callable[[slice], object]) -> None:
    step = max(_BLOCK // max(length, 1), 1)
    if rows * length >= _WORTH_THREADS:
        xp.parallel(lambda i: task(slice(i * step, (i + 1) * step)), -(-rows // step))
    else:
        for start in range(0, rows, step):
            task(slice(start, start + step))


def real(dtype: np.dtype) -> np.dtype:
    """The dtype that arithmetic on `dtype` is done in."""
    return np.promote_types(dtype, np.float32)


def packed(x: Array | None, dtype: np.dtype) -> Array:
    """A flat read-only array, empty for None, so that Numba compiles one form of each loop."""
    flat = np.empty(0, dtype) if x is None else np.ascontiguousarray(x, dtype).reshape(-1)
    flat.flags.writeable = False
    return flat
