"""What the rules in a registration are written with, and the rules that many operators share.

A rule takes the node's inputs as `Operand`s, with None for an omitted one, and then any attributes
as keywords. It may leave out the last inputs. A parameter past the node's inputs receives the
attribute of its name, so one rule serves the opsets before and after that became an input. The
keywords `outputs` and `attributes` receive the outputs' names and all the attributes.

A rule is written for valid nodes about which enough is known. It may raise `Unknown`, or whatever
the operator would raise.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from gpurt import limits
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of
from gpurt.symbols import Dim, Expr, broadcast, symbol
from gpurt.types import Shape, TensorType, Type, shape_of

# What a `rows` rule gives: for each input, the axes that the operator treats place by place.
Rows = Sequence[Collection[int]]
SIZES: Collection[int] = frozenset([limits.MAX_RANK])  # for an input that only sizes the result
ALL = range(1 << 30)  # of the inputs


class Unknown(Exception):
    """Only a run can tell."""


class Operand:
    """What is known of an input before any run."""

    rows: int | None = None  # for a `rows` rule: the axis that has the batch
    padding: str | None = None  # for a `padding` rule: the token that fills up its last axis

    def __init__(self, type_: Type, constant: np.ndarray | None = None) -> None:
        self.type, self._constant = type_, constant
        self._shape = shape_of(type_) if constant is None else constant.shape

    @property
    def has_rank(self) -> bool:
        return self._shape is not None

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            raise Unknown
        return self._shape

    def shape_or(self, rank: int) -> Shape:
        """Its shape, or if even the rank is unknown, `rank` unknown lengths."""
        if self._shape is None and rank <= limits.MAX_RANK:
            return tuple(symbol() for _ in range(rank))
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether it is a small constant, or is computed from shapes and such constants."""
        if self._constant is not None:
            return self._constant.size <= limits.SHAPE_LIKE and self._constant.dtype.kind in "biuf"
        return isinstance(self.type, TensorType) and self.type.values is not None

    @property
    def values(self) -> list[Any]:
        """The elements of a small tensor, flat, with a new symbol for each that is not known."""
        if self._constant is not None and self.is_known:
            return self._constant.ravel().tolist()
        size = getattr(self.type, "size", None)
        if not isinstance(self.type, TensorType) or size is None or size > limits.SHAPE_LIKE:
            raise Unknown
        return list(self.type.values or (symbol(signed=True) for _ in range(size)))

    @property
    def numbers(self) -> list[Any]:
        """The elements, which must be the same in every run."""
        values = self.values
        if any(isinstance(value, Expr) for value in values):
            raise Unknown
        return values

    def beside(self, *axes: int) -> set[int]:
        """Its other axes."""
        return set(range(self.rank)) - {axis_of(axis, self.rank) for axis in axes}


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(lengths := set(column) - {1}) > 1:
            agreed(lengths)
        result.append(broadcast(*lengths))
    return tuple(result[::-1])


def agreed(lengths: Iterable[Dim]) -> Dim:
    """The length that all these must have."""
    ordered = sorted(dict.fromkeys(lengths), key=lambda n: isinstance(n, Expr))
    if len(ordered) > 1 and isinstance(ordered[1], int):
        raise InputError(f"the lengths {ordered[0]} and {ordered[1]} do not go together")
    return ordered[0] if ordered else 1


def same_shape(x: Operand) -> Shape:
    return x.shape


def broadcast_shape(*inputs: Operand | None) -> Shape:
    return broadcast_shapes(*(x.shape for x in inputs if x))


def any_axis(*inputs: Operand | None) -> Rows:
    return [range(x.rank) if x else () for x in inputs]


def first_axis(x: Operand) -> Rows:
    """The first input is a batch, which a vector is not."""
    return [[0]] if x.rank > 1 else []


def batched(*inputs: Operand | None) -> Rows:
    """These inputs all have the batch along their first axes."""
    aligned = len({x.shape[:1] for x in inputs if x}) == 1
    return [[0] if x and aligned else () for x in inputs]


def beside_axis(x: Operand, *, axis: int) -> Rows:
    return [x.beside(axis)]


def before_axis(x: Operand, *, axis: int) -> Rows:
    return [range(axis_of(axis, x.rank))]


def all_beside_axis(*inputs: Operand, axis: int) -> Rows:
    """Inputs of one rank go together place by place, along the other axes that they agree on."""
    axes = {i for i in inputs[0].beside(axis) if len({x.shape[i] for x in inputs}) == 1}
    return [axes] * len(inputs)


# The facts of an operator that maps each element of its one input, or each row of its first.
POINTWISE: dict[str, Any] = {"shape": same_shape, "rows": any_axis}
ROWWISE: dict[str, Any] = {"shape": same_shape, "rows": first_axis}
