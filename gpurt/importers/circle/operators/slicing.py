"""Slices, whose bounds may be computed by the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter, Input
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.operators.shapes import drop_axes
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value

_END = 2**62  # past either end of any axis, with room to add a length


def _take(
    g: Emitter, x: Value, axes: Sequence[int], begin: Input, end: Input, steps: Input = None
) -> Value:
    if not axes:
        return x
    places = [x.layout[axis] for axis in axes]
    return g.op("Slice", x.stored(), begin, end, places, steps).transposed(x.layout)


@builds("SLICE", "input begin size", numbers=Numbers.RAW)
def _slice(g: Emitter, op: Operator, x: Value, begin: Value, size: Value) -> Value:
    rules.require_integers(begin=begin, size=size)
    rules.require_shape((x.rank,), begin=begin, size=size)
    rules.require_at_least(0, begin=begin)
    rules.require_at_least(-1, size=size)
    if begin.is_constant and size.is_constant:
        spans = zip(begin.tolist(), size.tolist(), x.shape, strict=True)
        inside = all(n is None or start + max(count, 0) <= n for start, count, n in spans)
        rules.require(inside, f"begin and size must stay within the input {rules.spell(x.shape)}")

    begin, size = g.vector(begin), g.vector(size)
    end = g.op("Where", g.op("Less", size, 0), _END, g.op("Add", begin, size))
    return _take(g, x, range(x.rank), begin, end)


def _flags(mask: int, entries: Sequence[int]) -> np.ndarray:
    return np.array([mask >> entry & 1 for entry in entries], np.bool_)


def _interpret(op: Operator, rank: int, count: int) -> tuple[dict[int, int], list[int]]:
    """The axis that each slicing entry applies to, and the new axes' places in the result."""
    options, entries = op.options, range(count)
    ellipsis = _flags(options.ellipsisMask, entries)
    new = _flags(options.newAxisMask, entries) & ~ellipsis
    skipped = rank - int(np.count_nonzero(~ellipsis & ~new))
    rules.require(ellipsis.sum() <= 1, "ellipsis_mask may have only one bit set")
    rules.require(skipped >= 0, f"it slices more axes than the {rank} of its input")
    axes, added, axis, place = {}, [], 0, 0
    for entry in entries:
        if ellipsis[entry]:
            axis, place = axis + skipped, place + skipped
        elif new[entry]:
            added.append(place)
            place += 1
        else:
            axes[entry] = axis
            axis, place = axis + 1, place + 1 - (options.shrinkAxisMask >> entry & 1)
    return axes, added


@builds("STRIDED_SLICE", "input begin end strides", numbers=Numbers.RAW)
def _strided(g: Emitter, op: Operator, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    rules.require_lengths(begin=begin, end=end, strides=strides)
    rules.require_constant(strides=strides)
    rules.require_shape(strides.shape, begin=begin, end=end)
    axis_of, added = _interpret(op, x.rank, len(strides.array))
    entries, axes = list(axis_of), list(axis_of.values())
    rules.require(strides.array[entries].all(), "a stride must not be 0")

    options = op.options
    shrunk = _flags(options.shrinkAxisMask, entries)
    steps = np.where(shrunk, 1, strides.array[entries]).astype(np.int64)
    forwards = steps > 0

    begin, end = (g.op("Gather", g.vector(bound), entries) for bound in (begin, end))
    from_edge = _flags(options.beginMask, entries)
    begin = g.op("Where", from_edge, np.where(forwards, 0, -1), begin)
    if options.offset:  # `end` counts from `begin`
        wrapped = g.op("Add", begin, g.lengths(x, axes))
        end = g.op("Add", g.op("Where", g.op("Less", begin, 0), wrapped, begin), end)
    end = g.op("Where", _flags(options.endMask, entries), np.where(forwards, _END, -_END), end)
    if shrunk.any():
        following = g.op("Where", g.op("Equal", begin, -1), _END, g.op("Add", begin, 1))
        end = g.op("Where", shrunk, following, end)

    y = _take(g, x, axes, begin, end, steps.tolist())
    y = drop_axes(g, y, [axis for axis, gone in zip(axes, shrunk, strict=True) if gone])
    return g.op("Unsqueeze", y, added) if added else y


@builds("REVERSE_V2", "input axes", numbers=Numbers.RAW)
def _reverse(g: Emitter, op: Operator, x: Value, axes: Value) -> Value:
    rules.require_axes(x.rank, axis=axes)
    flipped = sorted({axis % x.rank for axis in axes.tolist()})
    count = len(flipped)
    return _take(g, x, flipped, [-1] * count, [-_END] * count, [-1] * count)
