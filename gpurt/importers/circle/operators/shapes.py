"""Operators that reshape, join, split, repeat or fill."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator, Shape
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value, common_layout, layout_without


def _new_shape(op: Operator, shape: Value | None) -> Value:
    """Older files have the shape in the options, where [0] stands for a scalar."""
    if shape and shape.rank == 1:
        return shape
    lengths = op.options.newShape
    if lengths is None:
        lengths = [-1 if n is None else n for n in op.outputs[0].shape]
    return Value.constant(np.array([] if list(lengths) == [0] else lengths, np.int64))


@builds("RESHAPE", "input shape?", numbers=Numbers.RAW)
def _reshape(g: Emitter, op: Operator, x: Value, shape: Value | None) -> Value:
    shape = _new_shape(op, shape)
    rules.require_lengths(shape=shape)
    rules.require_at_least(-1, shape=shape)
    if shape.is_constant:
        lengths = shape.tolist()
        rules.require(lengths.count(-1) <= 1, f"shape {lengths} may have only one -1")
        if (size := x.size) is not None:
            known = abs(math.prod(lengths))
            fits = known and size % known == 0 if -1 in lengths else size == known
            rules.require(fits, f"input {rules.spell(x.shape)} does not fit the shape {lengths}")
    return g.reshape(x, g.vector(shape), rank=len(op.outputs[0].shape))


def _squeezed_axes(op: Operator, x: Value) -> list[int]:
    listed = op.options.squeezeDims
    if listed is not None and len(listed):
        return listed.tolist()
    # Where inference lost a length, the file still has it.
    declared = op.inputs[0].shape if op.inputs[0] else ()
    shape = x.shape if x.size is not None or len(declared) != x.rank else declared
    return [axis for axis, n in enumerate(shape) if n == 1]


@builds("SQUEEZE", "input", numbers=Numbers.RAW)
def _squeeze(g: Emitter, op: Operator, x: Value) -> Value:
    axes = _squeezed_axes(op, x)
    for axis in axes:
        rules.require_axes(x.rank, axis=axis)
        rule = f"axis {axis} of input {rules.spell(x.shape)} must have length 1"
        rules.require(rules.may_equal(x.shape[axis], 1), rule)
    return drop_axes(g, x, sorted({axis % x.rank for axis in axes}))


def drop_axes(g: Emitter, x: Value, axes: Sequence[int]) -> Value:
    """`x` without some axes of length 1."""
    if not axes:
        return x
    y = g.op("Squeeze", x.stored(), [x.layout[axis] for axis in axes])
    return y.transposed(layout_without(x.layout, axes))


@builds("EXPAND_DIMS", "input axis", numbers=Numbers.RAW)
def _expand_dims(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, [rules.single_axis(x.rank + 1, axis)])


@builds("TRANSPOSE", "input permutation", numbers=Numbers.RAW)
def _transpose(g: Emitter, op: Operator, x: Value, permutation: Value) -> Value:
    rules.require_shape((x.rank,), permutation=permutation)
    rules.require_axes(x.rank, permutation=permutation)
    distinct = len({axis % x.rank for axis in permutation.tolist()}) == x.rank
    rules.require(distinct, f"permutation {permutation.tolist()} must name each axis once")
    return x.transposed(permutation.tolist())


def _require_alike(parts: Sequence[Value], shape: Shape) -> None:
    for other in parts[1:]:
        rules.require_one_type(first=parts[0], other=other)
        rules.require_shape(shape, **{"every input": other})


@builds("CONCATENATION", "inputs...", numbers=Numbers.MOVED, fused=True)
def _concatenation(g: Emitter, op: Operator, *parts: Value) -> Value:
    rules.require_axes(parts[0].rank, axis=op.options.axis)
    shape = list(parts[0].shape)
    shape[op.options.axis] = None
    _require_alike(parts, tuple(shape))
    layout = common_layout(parts)
    stored = [x.stored_as(layout) for x in parts]
    return g.op("Concat", *stored, axis=layout[op.options.axis]).transposed(layout)


@builds("PACK", "inputs...", numbers=Numbers.MOVED)
def _pack(g: Emitter, op: Operator, *parts: Value) -> Value:
    count, axis = op.options.valuesCount, op.options.axis
    rules.require(count == len(parts), f"values_count is {count} for {len(parts)} inputs")
    rules.require_axes(parts[0].rank + 1, axis=axis)
    _require_alike(parts, parts[0].shape)
    return g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in parts), axis=axis)


def _cut(g: Emitter, x: Value, axis: int, count: int, sizes: Value | None = None) -> list[Value]:
    evenly: dict[str, Any] = {} if sizes else {"num_outputs": count}
    parts = g.ops(count, "Split", x.stored(), sizes, axis=x.layout[axis], rank=x.rank, **evenly)
    return [part.transposed(x.layout) for part in parts]


@builds("UNPACK", "input", outputs=None, numbers=Numbers.RAW)
def _unpack(g: Emitter, op: Operator, x: Value) -> list[Value]:
    rules.require_axes(x.rank, axis=op.options.axis)
    length, count = x.shape[op.options.axis], len(op.outputs)
    rules.require(rules.may_equal(length, count), f"it has {count} outputs for {length} slices")
    axis = op.options.axis % x.rank
    return [drop_axes(g, part, [axis]) for part in _cut(g, x, axis, count)]


@builds("SPLIT", "axis input", outputs=None, numbers=Numbers.RAW)
def _split(g: Emitter, op: Operator, axis: Value, x: Value) -> list[Value]:
    along = rules.single_axis(x.rank, axis)
    length, count = x.shape[along], len(op.outputs)
    rules.require((length or 0) % count == 0, f"a length of {length} does not split {count} ways")
    return _cut(g, x, along, count)


@builds("SPLIT_V", "input sizes axis", outputs=None, numbers=Numbers.RAW)
def _split_v(g: Emitter, op: Operator, x: Value, sizes: Value, axis: Value) -> list[Value]:
    along = rules.single_axis(x.rank, axis)
    rules.require_integers(sizes=sizes)
    rules.require_shape((len(op.outputs),), sizes=sizes)
    rules.require_at_least(-1, sizes=sizes)
    if sizes.is_constant and (length := x.shape[along]) is not None:
        listed, total = sizes.tolist(), sum(sizes.tolist())
        fits = listed.count(-1) == 1 and total < length if -1 in listed else total == length
        rules.require(fits, f"sizes {listed} must add up to {length}")

    sizes = g.vector(sizes)
    if not sizes.is_constant or -1 in sizes.tolist():  # -1 takes what the others leave
        others = g.op("Add", g.op("ReduceSum", sizes), 1)
        rest = g.op("Sub", g.lengths(x, [along]), others)
        sizes = g.op("Where", g.op("Less", sizes, 0), rest, sizes)
    return _cut(g, x, along, len(op.outputs), sizes)


@builds("TILE", "input multiples", numbers=Numbers.RAW)
def _tile(g: Emitter, op: Operator, x: Value, multiples: Value) -> Value:
    rules.require_integers(multiples=multiples)
    rules.require_shape((x.rank,), multiples=multiples)
    rules.require_at_least(0, multiples=multiples)
    return g.op("Tile", x, g.vector(multiples), rank=x.rank)


@builds("BROADCAST_TO", "input shape", numbers=Numbers.RAW)
def _broadcast_to(g: Emitter, op: Operator, x: Value, shape: Value) -> Value:
    rules.require_lengths(shape=shape)
    rules.require_at_least(0, shape=shape)
    if shape.is_constant:
        rules.require_broadcast(x.shape, tuple(shape.tolist()))
    return g.op("Expand", x, g.vector(shape), rank=len(op.outputs[0].shape))


@builds("BROADCAST_ARGS", "first second")
def _broadcast_args(g: Emitter, op: Operator, a: Value, b: Value) -> Value:
    rules.require_lengths(first=a, second=b)
    rules.require_one_type(first=a, second=b)
    rules.require(None not in (a.size, b.size), "both shapes must have a fixed length")
    rank = max(a.size or 0, b.size or 0)
    a, b = (g.join(np.ones(rank - (x.size or 0), x.dtype), x) for x in (a, b))
    return g.op("Where", g.op("Equal", a, 1), b, a)


@builds("FILL", "shape value", numbers=Numbers.RAW)
def _fill(g: Emitter, op: Operator, shape: Value, value: Value) -> Value:
    rules.require_rank(0, value=value)
    return _broadcast_to(g, op, value, shape)


@builds("ZEROS_LIKE", "input")
def _zeros_like(g: Emitter, op: Operator, x: Value) -> Value:
    return g.op("Expand", np.zeros((), x.dtype), g.lengths(x))


@builds("RANGE", "start limit delta")
def _range(g: Emitter, op: Operator, start: Value, limit: Value, delta: Value) -> Value:
    rules.require_numbers(start=start, limit=limit, delta=delta)
    rules.require_rank(0, start=start, limit=limit, delta=delta)
    rules.require(not delta.is_constant or delta.array != 0, "delta must not be 0")
    return g.op("Range", start, limit, delta)


@builds("SHAPE", "input", numbers=Numbers.RAW)
def _shape(g: Emitter, op: Operator, x: Value) -> Value:
    return g.cast(g.lengths(x), rules.index_type(op))


@builds("RANK", "input", numbers=Numbers.RAW)
def _rank(g: Emitter, op: Operator, x: Value) -> Value:
    return Value.constant(np.array(x.rank, rules.index_type(op)))
