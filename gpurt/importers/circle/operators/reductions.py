"""Operators that reduce, rank or accumulate along axes."""

from __future__ import annotations

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value, layout_without

_NUMERIC = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_LOGICAL = {"REDUCE_ALL": "ReduceMin", "REDUCE_ANY": "ReduceMax"}
_STANDARD = _NUMERIC | _LOGICAL


@builds(" ".join(_STANDARD), "input axes")
def _reduce(g: Emitter, op: Operator, x: Value, axes: Value) -> Value:
    if op.name in _LOGICAL:
        rules.require_bool(input=x)
    elif op.name not in ("REDUCE_MAX", "REDUCE_MIN"):  # which TICO also applies to bools
        rules.require_numbers(input=x)
    rules.require_integers(axes=axes)
    if axes.is_constant and x.rank:
        rules.require_axes(x.rank, axis=axes)

    op_type, keep = _STANDARD[op.name], int(op.options.keepDims)
    if x.rank == 0 or axes.size == 0:
        return x
    if not axes.is_constant:
        rank = x.rank if keep else len(op.outputs[0].shape)
        return g.op(op_type, x, g.vector(axes), keepdims=keep, noop_with_empty_axes=1, rank=rank)
    reduced = sorted({axis % x.rank for axis in axes.tolist()})
    y = g.op(op_type, x.stored(), sorted(x.layout[axis] for axis in reduced), keepdims=keep)
    return y.transposed(x.layout if keep else layout_without(x.layout, reduced))


@builds("ARG_MAX ARG_MIN", "input axis", numbers=Numbers.RAW)
def _arg(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    along, dtype = rules.single_axis(x.rank, axis), rules.index_type(op)
    x = g.cast(x, np.uint8) if x.dtype == np.bool_ else x
    op_type = "ArgMax" if op.name == "ARG_MAX" else "ArgMin"
    y = g.op(op_type, x.stored(), axis=x.layout[along], keepdims=0)
    return g.cast(y.transposed(layout_without(x.layout, [along])), dtype)


@builds("CUMSUM", "input axis")
def _cumsum(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    rules.require_numbers(input=x)
    along = np.array(x.layout[rules.single_axis(x.rank, axis)], np.int64)
    exclusive, reverse = int(op.options.exclusive), int(op.options.reverse)
    y = g.op("CumSum", x.stored(), along, exclusive=exclusive, reverse=reverse)
    return y.transposed(x.layout)


@builds("TOPK_V2", "input k", outputs=2, numbers=Numbers.RAW)
def _top_k(g: Emitter, op: Operator, x: Value, k: Value) -> list[Value]:
    rules.require_numbers(input=x)
    rules.require_rank(1, MAX_RANK, input=x)
    rules.require_integers(k=k)
    rules.require_single(k=k)
    rules.require_at_least(0, k=k)
    values, indices = g.ops(2, "TopK", x, g.vector(k))
    return [values, g.cast(indices, op.outputs[1].dtype)]
