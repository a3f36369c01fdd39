"""The types of a graph's values. `str(type)` is onnxruntime's spelling."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.symbols import Dim, shown, symbol

Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class TensorType:
    """An array. Its shape is None when even the rank is unknown."""

    dtype: np.dtype
    shape: Shape | None = None
    # The elements of a shape, or of what is computed from shapes: numbers and expressions, flat.
    values: tuple[Any, ...] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, array: np.ndarray) -> TensorType:
        return cls(array.dtype, array.shape)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if it is the same in every run."""
        lengths = [dim for dim in self.shape or () if isinstance(dim, int)]
        return math.prod(lengths) if len(lengths) == self.rank else None

    def __str__(self) -> str:
        return f"tensor({dtypes.name(self.dtype)})"


@dataclass(frozen=True)
class SequenceType:
    """A Python list. Only the constant lengths in its items' shape hold for them all."""

    item: Type
    length: Dim = field(default_factory=symbol, compare=False)

    def __str__(self) -> str:
        return f"seq({self.item})"


@dataclass(frozen=True)
class OptionalType:
    """The item itself, or None."""

    item: Type

    def __str__(self) -> str:
        return f"optional({self.item})"


@dataclass(frozen=True)
class MapType:
    """A dict of Python keys and values."""

    key: np.dtype
    item: Type
    length: Dim = field(default_factory=symbol, compare=False)

    def __str__(self) -> str:
        return f"map({dtypes.name(self.key)},{self.item})"


Type = TensorType | SequenceType | OptionalType | MapType


def element(type_: Type) -> np.dtype:
    """The dtype of the tensors inside a value."""
    return type_.dtype if isinstance(type_, TensorType) else element(type_.item)


def is_host_only(type_: Type) -> bool:
    """Whether the value holds strings or maps, which never go to the device."""
    if isinstance(type_, TensorType):
        return type_.dtype == dtypes.STRING
    return isinstance(type_, MapType) or is_host_only(type_.item)


def shape_of(type_: Type) -> Shape | None:
    """A sequence has the shape of its items stacked, and a map that of a vector."""
    match type_:
        case TensorType():
            return type_.shape
        case MapType():
            return (type_.length,)
        case SequenceType() if (item := shape_of(type_.item)) is not None:
            return type_.length, *(n if isinstance(n, int) else symbol() for n in item)
    return shape_of(type_.item)


def with_shape(type_: Type, shape: Shape | None = None) -> Type:
    """The same kind of value, of this shape or else of any. Nothing else is known of it."""
    if isinstance(type_, TensorType):
        return TensorType(type_.dtype, shape)
    if isinstance(type_, OptionalType):
        return OptionalType(with_shape(type_.item, shape))
    length, item = (shape[0], shape[1:]) if shape else (symbol(), None)
    return replace(type_, length=length, item=with_shape(type_.item, item))


def describe(type_: Type) -> str:
    """A short form for people: "float[N, 3]"."""
    if not isinstance(type_, TensorType):
        return str(type_)
    if type_.shape is None:
        return f"{dtypes.name(type_.dtype)}[...]"
    dims = ", ".join("?" if dim is None else str(dim) for dim in map(shown, type_.shape))
    return f"{dtypes.name(type_.dtype)}[{dims}]"
