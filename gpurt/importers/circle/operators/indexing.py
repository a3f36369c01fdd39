"""Gathers and scatters."""

from __future__ import annotations

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value


@builds("GATHER", "input indices", numbers=Numbers.MOVED)
def _gather(g: Emitter, op: Operator, x: Value, indices: Value) -> Value:
    rules.require_integers(indices=indices)
    rules.require_axes(x.rank, axis=op.options.axis)
    axis, batch = op.options.axis % x.rank, op.options.batchDims  # so many leading axes are batches
    batch += indices.rank if batch < 0 else 0
    most = min(axis, indices.rank)
    rules.require(0 <= batch <= most, f"batch_dims must be from 0 to {most}, not {batch}")
    rules.require_shape((*x.shape[:batch], *indices.shape[batch:]), indices=indices)

    if not batch:
        indices = g.cast(indices, np.promote_types(indices.dtype, np.int32))
        if indices.rank == 1:
            return g.gather(x, indices, axis)
        return g.op("Gather", x, indices, axis=axis)

    # GatherND indexes the axis right after the batches, so the axes in between step aside.
    x = x.transposed((*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)))
    y = g.op("GatherND", x, g.op("Unsqueeze", g.cast(indices, np.int64), [-1]), batch_dims=batch)
    first, last = indices.rank, indices.rank + axis - batch
    order = *range(batch), *range(first, last), *range(batch, first), *range(last, y.rank)
    return y.transposed(order)


@builds("EMBEDDING_LOOKUP", "indices table", numbers=Numbers.MOVED)
def _embedding_lookup(g: Emitter, op: Operator, indices: Value, table: Value) -> Value:
    rules.require_integers(indices=indices)
    rules.require_rank(1, indices=indices)
    rules.require_rank(2, MAX_RANK, table=table)
    return g.op("Gather", table, indices)


def _require_coordinates(indices: Value, rank: int) -> None:
    rules.require_integers(indices=indices)
    rules.require_rank(1, MAX_RANK, indices=indices)
    count = indices.shape[-1]
    rule = f"the last axis of indices must have 1 to {rank} coordinates, not {count}"
    rules.require(count is None or 1 <= count <= rank, rule)


@builds("GATHER_ND", "input indices", numbers=Numbers.MOVED)
def _gather_nd(g: Emitter, op: Operator, x: Value, indices: Value) -> Value:
    _require_coordinates(indices, x.rank)
    return g.op("GatherND", x, g.cast(indices, np.int64), rank=len(op.outputs[0].shape))


@builds("SCATTER_ND", "indices updates shape")
def _scatter_nd(g: Emitter, op: Operator, indices: Value, updates: Value, shape: Value) -> Value:
    rules.require_numbers(updates=updates)
    rules.require_lengths(shape=shape)
    rules.require_at_least(0, shape=shape)
    _require_coordinates(indices, shape.size or MAX_RANK)

    zero, rank = np.zeros((), updates.dtype), len(op.outputs[0].shape)
    zeros = g.op("Expand", zero, g.vector(shape), rank=rank)
    return g.op("ScatterND", zeros, g.cast(indices, np.int64), updates, reduction="add")


@builds("WHERE", "condition", numbers=Numbers.RAW)
def _where(g: Emitter, op: Operator, condition: Value) -> Value:
    rules.require_rank(1, MAX_RANK, condition=condition)
    return g.op("NonZero", condition).transposed((1, 0))


@builds("ONE_HOT", "indices depth on_value off_value", numbers=Numbers.RAW)
def _one_hot(
    g: Emitter, op: Operator, indices: Value, depth: Value, on: Value, off: Value
) -> Value:
    """It differs from ONNX's OneHot in its inputs and over negative indices."""
    for role, x in {"depth": depth, "on_value": on, "off_value": off}.items():
        is_scalar = x.rank == 0 if op.in_circle else x.size == 1  # LiteRT takes shape [1] too
        rules.require(is_scalar, f"{role} must be a scalar, not of shape {rules.spell(x.shape)}")
    rules.require_one_type(on_value=on, off_value=off)
    rules.require_integers(indices=indices, depth=depth)
    rules.require_at_least(0, depth=depth)
    axis = op.options.axis
    rule = f"axis must be from -1 to {indices.rank}, the rank of the indices, not {axis}"
    rules.require(-1 <= axis <= indices.rank, rule)

    # A negative index selects nothing here. ONNX would count it from the end.
    indices = g.cast(indices, np.promote_types(indices.dtype, np.int32))
    indices = g.map("Where", g.map("Less", indices, 0), np.iinfo(indices.dtype).max, indices)
    values = g.join(g.reshape(off, [1]), g.reshape(on, [1]))
    depth = g.reshape(depth, []) if depth.rank else depth
    if indices.rank:
        return g.op("OneHot", indices, depth, values, axis=axis)
    return g.op("Squeeze", g.op("OneHot", g.with_rank(indices, 1), depth, values), [0])
