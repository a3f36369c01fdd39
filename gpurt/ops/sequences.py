"""Sequences, which are lists that nothing changes in place, and optionals."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import along, axis_of, inserted, resized, single
from gpurt.ops.facts import Operand, Unknown, same_shape
from gpurt.ops.registry import op, with_facts
from gpurt.ops.shapes import unsqueeze
from gpurt.ops.slicing import common_length, concat, pieces
from gpurt.symbols import Dim
from gpurt.types import Shape


def _stacked(length: Dim | None, *items: Shape) -> tuple[Dim | None, ...]:
    """The shape of a sequence: its length, and then the lengths that its items share."""
    if len(set(map(len, items))) > 1:
        raise Unknown
    return length, *map(common_length, zip(*items, strict=True))


def _pieces_shape(x: Operand, split: Any, *, axis: int, keepdims: int) -> tuple[Dim | None, ...]:
    axis = axis_of(axis, x.rank)
    if split:
        return None, *resized(x.shape, axis, None)
    return x.shape[axis], *resized(x.shape, axis, *[1] * bool(keepdims))


def _joined_shape(items: Operand, *, axis: int, new_axis: int) -> tuple[Dim | None, ...]:
    length, *item = items.shape
    at = axis_of(axis, len(item) + bool(new_axis))
    return inserted(item, at, length) if new_axis else resized(item, at, None)


@op("SequenceEmpty", since=11)
def sequence_empty(xp: Namespace, *, dtype: int | None) -> list[Array]:
    return []


@op("SequenceConstruct", since=11)
@with_facts(shape=lambda *items: _stacked(len(items), *(x.shape for x in items)))
def sequence_construct(xp: Namespace, *items: Array) -> list[Array]:
    return list(items)


@op("SequenceLength", since=11, host_only=True, shape_only=[0], shape=lambda: ())
def sequence_length(xp: Namespace, items: list[Array]) -> np.ndarray:
    return np.array(len(items), np.int64)


@op("SequenceAt", since=11, host=[1], exact=True, shape=lambda items: items.shape[1:])
def sequence_at(xp: Namespace, items: list[Array], position: np.ndarray) -> Array:
    return items[_index(position, items, len(items) - 1)]


@op("SequenceInsert", since=11, host=[2])
@with_facts(shape=lambda items, item: _stacked(items.shape[0] + 1, items.shape[1:], item.shape))
def sequence_insert(
    xp: Namespace, items: list[Array], item: Array, position: np.ndarray | None = None
) -> list[Array]:
    i = _index(position, items, len(items))
    return [*items[:i], item, *items[i:]]


@op("SequenceErase", since=11, host=[1], shape=lambda items: (items.shape[0] - 1, *items.shape[1:]))
def sequence_erase(
    xp: Namespace, items: list[Array], position: np.ndarray | None = None
) -> list[Array]:
    i = _index(position, items, len(items) - 1)
    return items[:i] + items[i + 1 :]


def _index(position: np.ndarray | None, items: list[Array], last: int) -> int:
    """The position counted from the front. `last` is the highest allowed, and the default."""
    index = last if position is None else single(position, "position")
    if not -len(items) <= index <= last:
        raise InputError(f"position {index} is out of range for a sequence of {len(items)}")
    return index + len(items) if index < 0 else index


@op("SplitToSequence", since=11, host=[1], shape=_pieces_shape)
def split_to_sequence(
    xp: Namespace, x: Array, split: np.ndarray | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    if split is None and not keepdims:
        return [x[along(axis, i)] for i in range(x.shape[axis])]
    if split is not None and split.ndim:
        return pieces(x, axis, split)
    each = 1 if split is None else int(split)
    if each < 1:
        raise InputError(f"split is {each}, expected a positive length")
    return [x[along(axis, slice(i, i + each))] for i in range(0, x.shape[axis], each)]


@op("ConcatFromSequence", since=11, exact=True, shape=_joined_shape)
def concat_from_sequence(xp: Namespace, items: list[Array], *, axis: int, new_axis: int) -> Array:
    if not items:
        raise InputError("the sequence is empty")
    parts = [unsqueeze(xp, x, [axis]) for x in items] if new_axis else items
    return concat(xp, *parts, axis=axis)


@op("Optional", since=15, shape=lambda item: item and item.shape)
def optional(xp: Namespace, item: Any = None, *, type: object) -> Any:
    return item


@op("OptionalHasElement", since=15, host_only=True, shape_only=[0], shape=lambda: ())
def optional_has_element(xp: Namespace, item: Any = None) -> np.ndarray:
    return np.array(item is not None)


@op("OptionalGetElement", since=15, exact=True, shape=same_shape)
def optional_get_element(xp: Namespace, item: Any) -> Any:
    if item is None:
        raise InputError("the optional is empty")
    return item
