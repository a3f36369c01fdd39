"""Cut tensors into views, and join them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.limits import REMEMBERED
from gpurt.ops.axes import Integers, along, axes_of, axis_of, cut, integers, lengths_of, resized
from gpurt.ops.facts import ALL, SIZES, Operand, Rows, Unknown, agreed, all_beside_axis, beside_axis
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Dim, apply, is_nonnegative, maximum, minimum
from gpurt.types import Shape, Type

_SHAPE = attrgetter("shape")


def _filled(parts: Sequence[Operand], axis: int) -> list[Operand]:
    return [x for x in parts if is_nonnegative(x.shape[axis] - 1)]


def _last_length(*parts: Operand, axis: int) -> list[Dim]:
    """Empty parts may have any shape. So unless one is sure to be filled, take the last to be."""
    others = {resized(x.shape, axis_of(axis, x.rank)) for x in parts}
    return [] if len(others) == 1 or _filled(parts, axis) else [parts[-1].shape[axis]]


def joined_shape(*parts: Operand, axis: int, assumed: bool = False) -> tuple[Dim | None, ...]:
    axis = axis_of(axis, parts[0].rank)
    sure = _filled(parts, axis) or (parts[-1:] if assumed else ())
    columns = enumerate(zip(*(x.shape for x in parts), strict=True))
    if sure:
        return tuple(sum(n) if i == axis else agreed(x.shape[i] for x in sure) for i, n in columns)
    return tuple(sum(n) if i == axis else common_length(n) for i, n in columns)


def common_length(lengths: Sequence[Dim]) -> Dim | None:
    return lengths[0] if len(set(lengths)) == 1 else None


@op("Concat", since=4, moves=ALL, taped=True)
@with_facts(shape=joined_shape, assumes=_last_length, rows=all_beside_axis)
def concat(xp: Namespace, *parts: Array, axis: int) -> Array:
    axis, places = _filled_places(axis, *map(_SHAPE, parts))
    filled = [*map(parts.__getitem__, places)]
    return xp.kernels.copy.concatenate(xp, filled, axis) if filled[1:] else filled[0]


@functools.lru_cache(REMEMBERED)
def _filled_places(axis: int, *shapes: tuple[int, ...]) -> tuple[int, list[int]]:
    """The axis counted from the front, and which parts to join."""
    axis = axis_of(axis, len(shapes[0]))
    if len(set(map(len, shapes))) > 1:
        raise InputError(f"its inputs have ranks {[*map(len, shapes)]}")
    # Exporters start a cache as an empty tensor of any shape, so such parts are not checked.
    places = [i for i, shape in enumerate(shapes) if shape[axis]] or [0]
    first = shapes[places[0]]
    for shape in {shapes[i] for i in places}:
        if resized(shape, axis) != resized(first, axis):
            raise InputError(f"cannot join {list(first)} and {list(shape)} on axis {axis}")
    return axis, places


def _spans(
    x: Operand, starts: Operand, ends: Operand, axes: Operand | None, steps: Operand | None
) -> dict[int, tuple[Dim, Dim, Dim]]:
    firsts = starts.values
    chosen = axes_of(axes.numbers if axes else range(len(firsts)), x.rank)
    spans = zip(firsts, ends.values, steps.values if steps else [1] * len(firsts), strict=True)
    return dict(zip(chosen, spans, strict=True))


def _sliced_length(start: Dim, end: Dim, step: Dim, length: Dim) -> Dim:
    if (start, step) == (0, 1) and is_nonnegative(end):
        return minimum(end, length)
    return apply(_count, start, end, step, length)


def _count(start: int, end: int, step: int, length: int) -> int:
    return len(range(length)[max(start, -length) : end : step])


def _sliced(x: Operand, starts: Any, ends: Any, axes: Any, steps: Any) -> tuple[Dim | None, ...]:
    try:
        spans = _spans(x, starts, ends, axes, steps)
    except Unknown:
        return (None,) * x.rank
    return tuple(_sliced_length(*spans[i], n) if i in spans else n for i, n in enumerate(x.shape))


def _unsliced(x: Operand, starts: Any, ends: Any, axes: Any, steps: Any) -> Rows:
    spans = _spans(x, starts, ends, axes, steps)
    cuts = [i for i, span in spans.items() if _sliced_length(*span, x.shape[i]) != x.shape[i]]
    return [x.beside(*cuts), (), SIZES] if x.rows is not None else []


@op("Slice", host=[1, 2, 3, 4], moves=[0], views=True, shape=_sliced, rows=_unsliced)
def slice_(
    xp: Namespace,
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    starts, ends = integers(starts), integers(ends)
    axes = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InputError("starts, ends, axes and steps must have the same length")
    if 0 in steps:
        raise InputError("a step is 0")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        key[axis] = _clamped(start, end, step, x.shape[axis])
    return cut(x, key)


def _clamped(start: int, end: int, step: int, length: int) -> slice:
    """Python's slice, but a backward one that starts before the axis still takes element 0."""
    picked = range(length)[max(start, -length) : end : step]
    if len(picked) < 2:  # a huge step would overflow the stride
        return slice(picked[0], picked[0] + 1) if picked else slice(0)
    return slice(picked.start, picked.stop if picked.stop >= 0 else None, step)


def pieces(x: Array, axis: int, lengths: Integers) -> list[Array]:
    """Views of consecutive stretches of an axis, which they must cover."""
    lengths = lengths_of(lengths, "split")
    if sum(lengths) != x.shape[axis]:
        raise InputError(f"split is {lengths}, expected lengths that add up to {x.shape[axis]}")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[along(axis, slice(start, end))] for start, end in bounds]


def _even_lengths(length: Any, count: int) -> list[Any]:
    each = (length + count - 1) // count
    return [minimum(each, maximum(length - i * each, 0)) for i in range(count)]


def _parts(x: Operand, split: Operand | None, *, axis: int, outputs: Sequence[str]) -> list[Shape]:
    axis, given = axis_of(axis, x.rank), split and split.size != 0 and split.values
    return [resized(x.shape, axis, n) for n in given or _even_lengths(x.shape[axis], len(outputs))]


@op("Split", since=2, host=[1], moves=[0], views=True, shape=_parts, rows=beside_axis)
def split_(
    xp: Namespace,
    x: Array,
    split: Integers | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    out_types: Sequence[Type | None],
) -> tuple[Array, ...]:
    axis, count = axis_of(axis, x.ndim), len(out_types)
    length = x.shape[axis]
    if split is None or not np.size(split):
        if length % count and num_outputs is None:
            raise InputError(f"cannot split a length of {length} into {count} equal parts")
        split = _even_lengths(length, count)
    if np.size(split) != count:
        raise InputError(f"split has {np.size(split)} lengths, but it has {count} outputs")
    return tuple(pieces(x, axis, split))
