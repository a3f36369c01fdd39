"""The order in which an array's axes lie in memory, which results take over from their inputs."""

from __future__ import annotations

from gpurt.devices import Array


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


def is_channels_last(x: Array) -> bool:
    return x.ndim > 2 and order_of(x) == [0, *range(2, x.ndim), 1]


def to_last(x: Array) -> Array:
    """An image's axes as [N, ..., C]."""
    return x.transpose(0, *range(2, x.ndim), 1)


def last_axis(axis: int, rank: int) -> int:
    """Where `to_last` puts an axis that is counted from the front."""
    return (0, rank - 1)[axis] if axis < 2 else axis - 1


def from_last(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))
