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


def _validate_reduce(op: Operator, x: Value, axes: Value) -> None:
    if op.name in _LOGICAL:
        rules.require_bool(input=x)
    elif op.name not in ("REDUCE_MAX", "REDUCE_MIN"):  # which TICO also applies to bools
        rules.require_numbers(input=x)
    rules.require_integers(axes=axes)
    if axes.is_constant and x.rank:
        rules.require_axes(x.rank, axis=axes)


@builds(" ".join(_STANDARD), "input axes", _validate_reduce)
def _reduce(g: Emitter, op: Operator, x: Value, axes: Value) -> Value:
    op_type, keep = _STANDARD[op.name], int(op.options.keepDims)
    if x.rank == 0 or axes.size == 0:
        return x
    if not axes.is_constant:
        rank = x.rank if keep else len(op.outputs[0].shape)
        return g.op(op_type, x, g.vector(axes), keepdims=keep, noop_with_empty_axes=1, rank=rank)
    reduced = sorted({axis % x.rank for axis in axes.tolist()})
    y = g.op(op_type, x.stored(), sorted(x.layout[axis] for axis in reduced), keepdims=keep)
    return y.transposed(x.layout if keep else layout_without(x.layout, reduced))


def _validate_along(op: Operator, x: Value, axis: Value) -> None:
    rules.require_single(axis=axis)
    rules.require_axes(x.rank, axis=axis)


def _validate_arg(op: Operator, x: Value, axis: Value) -> None:
    _validate_along(op, x, axis)
    rules.require(op.outputs[0].dtype in (np.int32, np.int64), "its output must be int32 or int64")


@builds("ARG_MAX ARG_MIN", "input axis", _validate_arg, numbers=Numbers.RAW)
def _arg(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    along = axis.tolist()[0] % x.rank
    x = g.cast(x, np.uint8) if x.dtype == np.bool_ else x
    op_type = "ArgMax" if op.name == "ARG_MAX" else "ArgMin"
    y = g.op(op_type, x.stored(), axis=x.layout[along], keepdims=0)
    return g.cast(y.transposed(layout_without(x.layout, [along])), op.outputs[0].dtype)


def _validate_cumsum(op: Operator, x: Value, axis: Value) -> None:
    rules.require_numbers(input=x)
    _validate_along(op, x, axis)


@builds("CUMSUM", "input axis", _validate_cumsum)
def _cumsum(g: Emitter, op: Operator, x: Value, axis: Value) -> Value:
    along = np.array(x.layout[axis.tolist()[0]], np.int64)
    exclusive, reverse = int(op.options.exclusive), int(op.options.reverse)
    y = g.op("CumSum", x.stored(), along, exclusive=exclusive, reverse=reverse)
    return y.transposed(x.layout)


def _validate_top_k(op: Operator, x: Value, k: Value) -> None:
    rules.require_numbers(input=x)
    rules.require_rank(1, MAX_RANK, input=x)
    rules.require_integers(k=k)
    rules.require_single(k=k)
    rules.require_at_least(0, k=k)


@builds("TOPK_V2", "input k", _validate_top_k, outputs=2, numbers=Numbers.RAW)
def _top_k(g: Emitter, op: Operator, x: Value, k: Value) -> list[Value]:
    values, indices = g.ops(2, "TopK", x, g.vector(k))
    return [values, g.cast(indices, op.outputs[1].dtype)]
