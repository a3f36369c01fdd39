"""OneHot."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import allocatable, axis_of, inserted
from gpurt.ops.facts import Operand, any_axis
from gpurt.ops.registry import op
from gpurt.symbols import Dim, apply


def _shape(indices: Operand, depth: Operand, *, axis: int) -> tuple[Dim | None, ...]:
    return inserted(indices.shape, axis, apply(int, depth.values[0]) if depth.is_known else None)


def one_hot(
    wraps: bool, xp: Namespace, indices: Array, depth: np.ndarray, values: Array, *, axis: int
) -> Array:
    if depth.size != 1 or not 0 <= depth.item() < 2**62:
        raise InputError(f"depth is {depth}, expected one number from 0 up")
    if values.size != 2:
        raise InputError(f"values has {values.size} elements, expected the off and the on value")
    length, axis = int(depth.item()), axis_of(axis, indices.ndim + 1)
    allocatable(inserted(indices.shape, axis, length))
    indices, lowest = _as_integers(xp, indices), -length if wraps else 0
    return xp.kernels.one_hot.scatter(xp, indices, length, axis, values.reshape(2), lowest)


def _as_integers(xp: Namespace, indices: Array) -> Array:
    """int32 or int64 indices. What no int64 can hold, NaN included, stays out of range."""
    if indices.dtype in (np.int32, np.int64):
        return indices
    if indices.dtype.kind == "f" or indices.dtype == np.uint64:
        wide = indices.astype(np.float64)
        indices = xp.where(xp.abs(wide) < 2.0**62, wide, 2.0**62)
    return indices.astype(np.int64)


_FACTS: dict[str, Any] = {"host": [1], "generates": True, "moves": [2], "shape": _shape}
_FACTS["rows"] = lambda indices: any_axis(indices)
op("OneHot", since=9, **_FACTS)(partial(one_hot, False))
op("OneHot", since=11, **_FACTS)(partial(one_hot, True))
