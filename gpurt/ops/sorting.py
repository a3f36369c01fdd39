"""TopK and Unique. Both put NaN after every number, and keep equal elements in their order."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of, resized, single
from gpurt.ops.registry import op


@op("TopK", since=10, host=[1], widen_half=True, exact=True)
def top_k(
    xp: Namespace, x: Array, k: np.ndarray | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    axis, count = axis_of(axis, x.ndim), single(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise InputError(f"k is {count}, expected 0 to {x.shape[axis]}")
    if not count or not x.size:
        shape = resized(x.shape, axis, count)
        return xp.empty(shape, x.dtype), xp.empty(shape, np.int64)
    rows = x.swapaxes(axis, -1)
    found = xp.kernels.top_k.top_k(xp, rows.reshape(-1, x.shape[axis]), count, bool(largest))
    values, indices = (y.reshape(*rows.shape[:-1], count).swapaxes(axis, -1) for y in found)
    return values, indices


@op("TopK", widen_half=True, exact=True)
def top_k_1(xp: Namespace, x: Array, *, axis: int, k: int) -> tuple[Array, Array]:
    return top_k(xp, x, k, axis=axis)
