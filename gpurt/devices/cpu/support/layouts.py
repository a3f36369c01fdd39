"""The order in which an array's axes lie in memory, which results take over from their inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape

_MANY = 1 << 22  # elements, which are worth compiling a loop for


def order_of(x: Array) -> list[int]:
    """The axes, outermost first."""
    if x.flags.c_contiguous or repeats(x):
        return list(range(x.ndim))
    # An axis of length 1 has any stride. It stays first if it is first, and else follows the last.
    strides = [abs(stride) for stride in x.strides]
    for axis, length in enumerate(x.shape):
        if length == 1:
            strides[axis] = strides[axis - 1] if axis > 1 else max(strides) + 1
    return sorted(range(x.ndim), key=lambda axis: -strides[axis])


def repeats(x: Array) -> bool:
    """Whether it has been broadcast."""
    return 0 in x.strides and any(n > 1 and not s for n, s in zip(x.shape, x.strides, strict=True))


def empty_like(x: Array | None, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array on the tape whose axes lie as those of `x` do, if there is one."""
    if x is None or x.flags.c_contiguous:
        return tape.empty(shape, dtype)
    order = order_of(x)
    array = tape.empty([shape[axis] for axis in order], dtype)
    return array.transpose(sorted(range(x.ndim), key=order.__getitem__))


def is_channels_last(x: Array) -> bool:
    return x.ndim > 2 and order_of(x) == [0, *range(2, x.ndim), 1]


def to_last(x: Array) -> Array:
    """An image's axes as [N, ..., C]."""
    return x.transpose(0, *range(2, x.ndim), 1)


def from_last(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def assign(xp: Namespace, out: Array, x: Array) -> None:
    """`out[...] = x`, on the tape, for arrays of one dtype. numpy is slow on short rows."""
    if x.dtype.kind in "biuf" and (tape.recording() or out.size >= _MANY):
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
