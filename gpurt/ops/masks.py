"""Operators that select by a mask, so that the data decides the shape of the result."""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of, cut, resized
from gpurt.ops.facts import Operand
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Dim


def will_wait(xp: Namespace, x: Array) -> None:
    """Call this before CuPy waits on its own: it rules out a capture, which that would break."""
    xp.to_host(cut(x, [slice(0)] * x.ndim))


def true_positions(xp: Namespace, mask: Array) -> Array:
    will_wait(xp, mask)
    return xp.nonzero(mask)[0]


def order_keys(xp: Namespace, x: Array) -> Array:
    """Integers that compare as a matrix's elements do; a complex number has two.

    The GPU would compare subnormals as zero. Zero's key is 0, and all NaNs share the highest.
    """
    if x.dtype == dtypes.STRING:
        return np.unique(x, return_inverse=True)[1].reshape(x.shape)
    if x.dtype.kind == "c":
        x = xp.ascontiguousarray(x).view(x.real.dtype)
    if x.dtype.kind != "f":
        return x.view(np.uint8) if x.dtype == dtypes.BOOL else x
    bits = x.view(f"i{x.itemsize}")
    highest = bits.dtype.type(np.iinfo(bits.dtype).max)
    magnitude = bits & highest
    return xp.where(x != x, highest, xp.where(bits < 0, -magnitude, magnitude))


@op("NonZero", since=9, shape=lambda x: (x.rank if x.has_rank else None, None))
def non_zero(xp: Namespace, x: Array) -> Array:
    if x.dtype.kind == "f":
        mask = order_keys(xp, x.reshape(-1)).reshape(x.shape) != 0
    else:
        mask = x if x.dtype == dtypes.BOOL else x != ("" if x.dtype == dtypes.STRING else 0)
    if x.ndim == 0:
        return xp.empty((0, int(xp.to_host(mask))), np.int64)
    will_wait(xp, mask)
    return xp.kernels.copy.concatenate(xp, [row[None] for row in xp.nonzero(mask)], 0)


def some_along(x: Operand, *, axis: int | None) -> tuple[Dim | None, ...]:
    """The shape of a selection along an axis, or from all the elements."""
    return (None,) if axis is None else resized(x.shape, axis_of(axis, x.rank), None)


@op("Compress", since=9, exact=True)
@with_facts(shape=some_along, rows=lambda x, *, axis: [] if axis is None else [x.beside(axis)])
def compress(xp: Namespace, x: Array, condition: Array, *, axis: int | None) -> Array:
    if condition.ndim != 1:
        raise InputError(f"condition has shape {list(condition.shape)}, expected one axis")
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    return xp.kernels.gather.take(xp, x, true_positions(xp, condition[: x.shape[axis]]), axis)
