"""The order in which an array's axes lie in memory, which results take over from their inputs."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from gpurt.devices import Array
from gpurt.devices.cpu.support import tape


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
