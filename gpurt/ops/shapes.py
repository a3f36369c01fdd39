"""Operators that read a shape, or give the same elements another one. None of them computes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import Integers, allocatable, axes_of, axis_of, integers
from gpurt.ops.registry import op


@op("Shape", host_only=True, shape_only=[0])
def shape_of(xp: Namespace, x: Array, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@op("Size", host_only=True, shape_only=[0])
def size_of(xp: Namespace, x: Array) -> np.ndarray:
    return np.array(x.size, np.int64)


@op("Reshape", since=5, host=[1], exact=True)
def reshape(xp: Namespace, x: Array, shape: np.ndarray, *, allowzero: int = 0) -> Array:
    lengths, copied = integers(shape), set[int]()
    if not allowzero and 0 in lengths:
        if 0 in lengths[x.ndim :]:
            raise InputError(f"shape {lengths} copies a length that {list(x.shape)} does not have")
        copied = {i for i, length in enumerate(lengths) if not length}
        lengths = [length or x.shape[i] for i, length in enumerate(lengths)]
    # Copied lengths cancel out, so that [0, -1] flattens an empty batch like any other.
    if lengths.count(-1) == 1 and (rest := -_size_without(lengths, copied)) > 0:
        lengths[lengths.index(-1)] = _size_without(x.shape, copied) // rest
    if math.prod(lengths) != x.size or min(lengths, default=0) < 0:
        raise InputError(f"cannot reshape {list(x.shape)} to {integers(shape)}")
    return x.reshape(lengths if x.size else allocatable(lengths))


def _size_without(shape: Sequence[int], axes: set[int]) -> int:
    return math.prod([n for i, n in enumerate(shape) if i not in axes] if axes else shape)


@op("Flatten", exact=True)
def flatten(xp: Namespace, x: Array, *, axis: int) -> Array:
    cut = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@op("Squeeze", since=13, host=[1], exact=True)
def squeeze(xp: Namespace, x: Array, axes: Integers | None = None) -> Array:
    if axes is None or not integers(axes):
        return x.squeeze()
    dropped = {axis_of(axis, x.ndim) for axis in integers(axes)}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise InputError(f"axes {integers(axes)} of {list(x.shape)} must have length 1")
    return x.squeeze(tuple(dropped))


@op("Squeeze", exact=True)
def squeeze_1(xp: Namespace, x: Array, *, axes: Integers | None) -> Array:
    return squeeze(xp, x, axes)


@op("Unsqueeze", since=13, host=[1], exact=True)
def unsqueeze(xp: Namespace, x: Array, axes: Integers) -> Array:
    added, shape = integers(axes), list(x.shape)
    for axis in sorted(axes_of(added, x.ndim + len(added))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@op("Unsqueeze", exact=True)
def unsqueeze_1(xp: Namespace, x: Array, *, axes: Integers) -> Array:
    return unsqueeze(xp, x, axes)


@op("Transpose", exact=True)
def transpose(xp: Namespace, x: Array, *, perm: Integers | None) -> Array:
    if perm is None:
        return x.T
    if sorted(perm) != list(range(x.ndim)):
        raise InputError(f"perm is {list(perm)}, expected an order of {x.ndim} axes")
    return x.transpose(perm)


@op("Expand", since=8, host=[1], generates=True, exact=True)
def expand(xp: Namespace, x: Array, shape: np.ndarray) -> Array:
    target = allocatable(np.broadcast_shapes(x.shape, allocatable(integers(shape))))
    return x.reshape(target) if math.prod(target) == x.size else xp.broadcast_to(x, target)
