"""Read and check the axes, shapes and choices that operators are given."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpurt import limits
from gpurt.devices import Array
from gpurt.errors import InputError, ModelError, OutOfMemoryError

T = TypeVar("T")
Integers = np.ndarray | Sequence[int]  # a host input in newer opsets, an attribute in older ones


def integers(values: Integers) -> list[int]:
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def single(value: np.ndarray | int, name: str) -> Any:
    """The one element of a host input, as a Python number."""
    array = np.asarray(value)
    if array.size != 1:
        raise InputError(f"{name} has shape {list(array.shape)}, expected one element")
    return array.item()


def axis_of(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Integers, rank: int) -> list[int]:
    """Distinct axes, counted from the front, in the order given."""
    found = [axis_of(axis, rank) for axis in integers(axes)]
    if len(set(found)) != len(found):
        raise InputError(f"axes {integers(axes)} name an axis twice, expected distinct axes")
    return found


def lengths_of(values: Integers, name: str) -> list[int]:
    lengths = integers(values)
    if min(lengths, default=0) < 0:
        raise InputError(f"{name} is {lengths}, expected no negative length")
    return lengths


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ModelError(f"{name} is {value!r}, expected one of {list(choices)}")


def check_shape(name: str, array: Array | None, shape: Sequence[int]) -> None:
    if array is not None and array.shape != tuple(shape):
        raise InputError(f"{name} has shape {list(array.shape)}, expected {list(shape)}")


def fits(x: Array, shape: Sequence[int]) -> bool:
    """Whether `x` broadcasts to the shape."""
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    return x.ndim <= len(shape) and all(own in (1, length) for own, length in pairs)


def allocatable(shape: Sequence[int]) -> tuple[int, ...]:
    """A shape that a model has asked for, checked before any memory is spent on it."""
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise InputError(f"its result would have shape {list(shape)}")
    if math.prod(shape) > limits.MAX_ELEMENTS:
        limit = f"over the limit of {limits.MAX_ELEMENTS:,} elements"
        raise OutOfMemoryError(f"its result would have shape {list(shape)}, {limit}")
    return tuple(shape)


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The shape as three lengths: all that is before the axis, the axis, and all after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def resized(shape: Sequence[T], axis: int, *lengths: T) -> tuple[T, ...]:
    """The shape with `lengths`, which may be none, in the place of one axis."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def inserted(shape: Sequence[T], axis: int, length: T) -> tuple[T, ...]:
    """The shape with one more axis, which is counted among those of the result."""
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], length, *shape[axis:])


def cut(x: Any, slices: Iterable[slice]) -> Array:
    """A view with one slice for each axis, even at rank 0."""
    return x[(*slices, ...)]


def along(axis: int, key: slice | int) -> tuple[Any, ...]:
    """An index that applies `key` to one axis, and gives a view even at rank 0."""
    return (*[slice(None)] * axis, key, ...)
