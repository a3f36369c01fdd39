"""Sequences, which are lists that nothing changes in place, and optionals."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import along, axis_of, single
from gpurt.ops.registry import op
from gpurt.ops.shapes import unsqueeze
from gpurt.ops.slicing import concat, pieces


@op("SequenceEmpty", since=11)
def sequence_empty(xp: Namespace, *, dtype: int | None) -> list[Array]:
    return []


@op("SequenceConstruct", since=11)
def sequence_construct(xp: Namespace, *items: Array) -> list[Array]:
    return list(items)


@op("SequenceLength", since=11, host_only=True, shape_only=[0])
def sequence_length(xp: Namespace, items: list[Array]) -> np.ndarray:
    return np.array(len(items), np.int64)


@op("SequenceAt", since=11, host=[1], exact=True)
def sequence_at(xp: Namespace, items: list[Array], position: np.ndarray) -> Array:
    return items[_index(position, items, len(items) - 1)]


@op("SequenceInsert", since=11, host=[2])
def sequence_insert(
    xp: Namespace, items: list[Array], item: Array, position: np.ndarray | None = None
) -> list[Array]:
    i = _index(position, items, len(items))
    return [*items[:i], item, *items[i:]]


@op("SequenceErase", since=11, host=[1])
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


@op("SplitToSequence", since=11, host=[1])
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


@op("ConcatFromSequence", since=11, exact=True)
def concat_from_sequence(xp: Namespace, items: list[Array], *, axis: int, new_axis: int) -> Array:
    if not items:
        raise InputError("the sequence is empty")
    return concat(
        xp, *([unsqueeze(xp, x, [axis]) for x in items] if new_axis else items), axis=axis
    )


@op("Optional", since=15)
def optional(xp: Namespace, item: Any = None, *, type: object) -> Any:
    return item


@op("OptionalHasElement", since=15, host_only=True, shape_only=[0])
def optional_has_element(xp: Namespace, item: Any = None) -> np.ndarray:
    return np.array(item is not None)


@op("OptionalGetElement", since=15, exact=True)
def optional_get_element(xp: Namespace, item: Any) -> Any:
    if item is None:
        raise InputError("the optional is empty")
    return item
