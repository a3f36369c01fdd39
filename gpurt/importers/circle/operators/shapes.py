"""Operators that reshape, join, split, repeat or fill."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value, common_layout, layout_without

_MOVED, _RAW = Numbers.MOVED, Numbers.RAW


def _new_shape(op: Operator, shape: Value | None) -> Value:
    """Older files have the shape in the options, where [0] stands for a scalar."""
    if shape and shape.rank == 1:
        return shape
    lengths = op.options.newShape
    if lengths is None:
        lengths = [-1 if n is None else n for n in op.outputs[0].shape]
    return Value.constant(np.array([] if list(lengths) == [0] else lengths, np.int64))


def _validate_reshape(op: Operator, x: Value, shape: Value | None) -> None:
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


@builds("RESHAPE", "input shape?", _validate_reshape, numbers=_RAW)
def _reshape(g: Emitter, op: Operator, x: Value, shape: Value | None) -> Value:
    return g.reshape(x, g.vector(_new_shape(op, shape)), rank=len(op.outputs[0].shape))


def _squeezed_axes(op: Operator, x: Value) -> list[int]:
    listed = op.options.squeezeDims
    if listed is not None and len(listed):
        return listed.tolist()
    # Where inference lost a length, the file still has it.
    declared = op.inputs[0].shape if op.inputs[0] else ()
    shape = x.shape if x.size is not None or len(declared) != x.rank else declared
    return [axis for axis, n in enumerate(shape) if n == 1]


def _validate_squeeze(op: Operator, x: Value) -> None:
    for axis in _squeezed_axes(op, x):
        rules.require_axes(x.rank, axis=axis)
        rule = f"axis {axis} of input {rules.spell(x.shape)} must have length 1"
        rules.require(rules.may_equal(x.shape[axis], 1), rule)


@builds("SQUEEZE", "input", _validate_squeeze, numbers=_RAW)
def _squeeze(g: Emitter, op: Operator, x: Value) -> Value:
    return drop_axes(g, x, sorted({axis % x.rank for axis in _squeezed_axes(op, x)}))


def drop_axes(g: Emitter, x: Value, axes: Sequence[int]) -> Value:
    """`x` without some axes of length 1."""
    if not axes:
        return x
    y = g.op("Squeeze", x.stored(), [x.layout[axis] for axis in axes])
    return y.transposed(layout_without(x.layout, axes))


def _validate_expand_dims(op: Operator, x: Value, axis: Value) -> None:
    rules.require_single(axis=axis)
    rules.require_axes(x.rank + 1, axis=axis)


@builds("EXPAND_DIMS", "input axis", _validate_expand_dims, numbers=_RAW)
def _expand_dims(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, axis.tolist())


def _validate_transpose(op: Operator, x: Value, permutation: Value) -> None:
    rules.require_shape((x.rank,), permutation=permutation)
    rules.require_axes(x.rank, permutation=permutation)
    distinct = len({axis % x.rank for axis in permutation.tolist()}) == x.rank
    rules.require(distinct, f"permutation {permutation.tolist()} must name each axis once")


@builds("TRANSPOSE", "input permutation", _validate_transpose, numbers=_RAW)
def _transpose(g: Emitter, op: Operator, x: Value, permutation: Value) -> Value:
    return x.transposed(permutation.tolist())


def _validate_concatenation(op: Operator, first: Value, *others: Value) -> None:
    rules.require_axes(first.rank, axis=op.options.axis)
    shape = list(first.shape)
    shape[op.options.axis] = None
    for other in others:
        rules.require_one_type(first=first, other=other)
        rules.require_shape(tuple(shape), **{"every input": other})


@builds("CONCATENATION", "inputs...", _validate_concatenation, numbers=_MOVED, fused=True)
def _concatenation(g: Emitter, op: Operator, *parts: Value) -> Value:
    layout = common_layout(parts)
    stored = [x.stored_as(layout) for x in parts]
    return g.op("Concat", *stored, axis=layout[op.options.axis]).transposed(layout)


def _validate_pack(op: Operator, first: Value, *others: Value) -> None:
    count = op.options.valuesCount
    rules.require(count == len(op.inputs), f"values_count is {count} for {len(op.inputs)} inputs")
    rules.require_axes(first.rank + 1, axis=op.options.axis)
    for other in others:
        rules.require_one_type(first=first, other=other)
        rules.require_shape(first.shape, **{"every input": other})


@builds("PACK", "inputs...", _validate_pack, numbers=_MOVED)
def _pack(g: Emitter, op: Operator, *parts: Value) -> Value:
    axis = op.options.axis
    return g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in parts), axis=axis)


def _cut(g: Emitter, x: Value, axis: int, count: int, sizes: Value | None = None) -> list[Value]:
    evenly: dict[str, Any] = {} if sizes else {"num_outputs": count}
    parts = g.ops(count, "Split", x.stored(), sizes, axis=x.layout[axis], rank=x.rank, **evenly)
    return [part.transposed(x.layout) for part in parts]


def _validate_unpack(op: Operator, x: Value) -> None:
    rules.require_axes(x.rank, axis=op.options.axis)
    length, count = x.shape[op.options.axis], len(op.outputs)
    rules.require(rules.may_equal(length, count), f"it has {count} outputs for {length} slices")


@builds("UNPACK", "input", _validate_unpack, outputs=None, numbers=_RAW)
def _unpack(g: Emitter, op: Operator, x: Value) -> list[Value]:
    axis = op.options.axis % x.rank
    return [drop_axes(g, part, [axis]) for part in _cut(g, x, axis, len(op.outputs))]


def _validate_split(op: Operator, axis: Value, x: Value) -> None:
    rules.require_single(axis=axis)
    rules.require_axes(x.rank, axis=axis)
    length, count = x.shape[axis.tolist()[0]], len(op.outputs)
    rules.require((length or 0) % count == 0, f"a length of {length} does not split {count} ways")


@builds("SPLIT", "axis input", _validate_split, outputs=None, numbers=_RAW)
def _split(g: Emitter, op: Operator, axis: Value, x: Value) -> list[Value]:
    return _cut(g, x, axis.tolist()[0], len(op.outputs))


def _validate_split_v(op: Operator, x: Value, sizes: Value, axis: Value) -> None:
    rules.require_single(axis=axis)
    rules.require_axes(x.rank, axis=axis)
    rules.require_integers(sizes=sizes)
    rules.require_shape((len(op.outputs),), sizes=sizes)
    rules.require_at_least(-1, sizes=sizes)
    if sizes.is_constant and (length := x.shape[axis.tolist()[0]]) is not None:
        listed = sizes.tolist()
        fits = (
            listed.count(-1) == 1 and sum(listed) < length
            if -1 in listed
            else sum(listed) == length
        )
        rules.require(fits, f"sizes {listed} must add up to {length}")


@builds("SPLIT_V", "input sizes axis", _validate_split_v, outputs=None, numbers=_RAW)
def _split_v(g: Emitter, op: Operator, x: Value, sizes: Value, axis: Value) -> list[Value]:
    sizes = g.vector(sizes)
    if not sizes.is_constant or -1 in sizes.tolist():  # -1 takes what the others leave
        others = g.op("Add", g.op("ReduceSum", sizes), 1)
        rest = g.op("Sub", g.lengths(x, axis.tolist()), others)
        sizes = g.op("Where", g.op("Less", sizes, 0), rest, sizes)
    return _cut(g, x, axis.tolist()[0], len(op.outputs), sizes)


def _validate_tile(op: Operator, x: Value, multiples: Value) -> None:
    rules.require_integers(multiples=multiples)
    rules.require_shape((x.rank,), multiples=multiples)
    rules.require_at_least(0, multiples=multiples)


@builds("TILE", "input multiples", _validate_tile, numbers=_RAW)
def _tile(g: Emitter, op: Operator, x: Value, multiples: Value) -> Value:
    return g.op("Tile", x, g.vector(multiples), rank=x.rank)


def _validate_broadcast_to(op: Operator, x: Value, shape: Value) -> None:
    rules.require_lengths(shape=shape)
    rules.require_at_least(0, shape=shape)
    if shape.is_constant:
        rules.require_broadcast(x.shape, tuple(shape.tolist()))


@builds("BROADCAST_TO", "input shape", _validate_broadcast_to, numbers=_RAW)
def _broadcast_to(g: Emitter, op: Operator, x: Value, shape: Value) -> Value:
    return g.op("Expand", x, g.vector(shape), rank=len(op.outputs[0].shape))


def _validate_broadcast_args(op: Operator, a: Value, b: Value) -> None:
    rules.require_lengths(first=a, second=b)
    rules.require_one_type(first=a, second=b)
    rules.require(None not in (a.size, b.size), "both shapes must have a fixed length")


@builds("BROADCAST_ARGS", "first second", _validate_broadcast_args)
def _broadcast_args(g: Emitter, op: Operator, a: Value, b: Value) -> Value:
    rank = max(a.size or 0, b.size or 0)
    a, b = (g.join(np.ones(rank - (x.size or 0), x.dtype), x) for x in (a, b))
    return g.op("Where", g.op("Equal", a, 1), b, a)


def _validate_fill(op: Operator, shape: Value, value: Value) -> None:
    rules.require_rank(0, value=value)
    _validate_broadcast_to(op, value, shape)


@builds("FILL", "shape value", _validate_fill, numbers=_RAW)
def _fill(g: Emitter, op: Operator, shape: Value, value: Value) -> Value:
    return _broadcast_to(g, op, value, shape)


@builds("ZEROS_LIKE", "input", rules.no_rules)
def _zeros_like(g: Emitter, op: Operator, x: Value) -> Value:
    return g.op("Expand", np.zeros((), x.dtype), g.lengths(x))


def _validate_range(op: Operator, start: Value, limit: Value, delta: Value) -> None:
    rules.require_numbers(start=start, limit=limit, delta=delta)
    rules.require_rank(0, start=start, limit=limit, delta=delta)
    rules.require(not delta.is_constant or delta.array != 0, "delta must not be 0")


@builds("RANGE", "start limit delta", _validate_range)
def _range(g: Emitter, op: Operator, start: Value, limit: Value, delta: Value) -> Value:
    return g.op("Range", start, limit, delta)


def _validate_measure(op: Operator, x: Value) -> None:
    rules.require(op.outputs[0].dtype in (np.int32, np.int64), "its output must be int32 or int64")


@builds("SHAPE", "input", _validate_measure, numbers=_RAW)
def _shape(g: Emitter, op: Operator, x: Value) -> Value:
    return g.cast(g.lengths(x), op.outputs[0].dtype)


@builds("RANK", "input", _validate_measure, numbers=_RAW)
def _rank(g: Emitter, op: Operator, x: Value) -> Value:
    return Value.constant(np.array(x.rank, op.outputs[0].dtype))
