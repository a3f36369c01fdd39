"""Arrays and copies on the tape, laid out as a loop or its caller needs them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.orders import order_of

_MANY = 1 << 22  # elements, which are worth compiling a loop for


def empty_like(x: Array | None, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array on the tape whose axes lie as those of `x` do, if there is one."""
    if x is None or x.flags.c_contiguous:
        return tape.empty(shape, dtype)
    order = order_of(x)
    array = tape.empty([shape[axis] for axis in order], dtype)
    return array.transpose(sorted(range(x.ndim), key=order.__getitem__))


def assign(xp: Namespace, out: Array, x: Array) -> None:
    """`out[...] = x`, on the tape. numpy is slow on short rows."""
    if x.dtype == out.dtype and x.dtype.kind in "biuf" and (tape.recording() or out.size >= _MANY):
        from gpurt.devices.cpu.support.emit.formula_loop import copy  # which loads LLVM

        copy(xp, out, x)
    else:
        tape.run(out.__setitem__, ..., x)


def contiguous(xp: Namespace, x: Array, shape: Sequence[int] | None = None) -> Array:
    """`x` in C order and aligned, perhaps broadcast to a shape, and copied only if need be."""
    shape = x.shape if shape is None else shape
    if x.flags.c_contiguous and x.flags.aligned and x.size == math.prod(shape):
        return x.reshape(shape)
    assign(xp, copy := tape.empty(shape, x.dtype), x)
    return copy
