"""Matrix products."""

from __future__ import annotations

from gpurt.errors import UnsupportedError
from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value


@builds("FULLY_CONNECTED", "input weights bias?", fused=True)
def _fully_connected(g: Emitter, op: Operator, x: Value, w: Value, bias: Value | None) -> Value:
    if op.options.weightsFormat:
        raise UnsupportedError("a shuffled weights_format is not supported")
    rules.require_real(input=x, weights=w, bias=bias)
    rules.require_rank(1, MAX_RANK, input=x)
    rules.require_rank(2, weights=w)
    units, width = w.shape
    rules.require(width != 0, "weights must not be empty")
    if bias:
        rules.require(rules.may_equal(bias.size, units), f"bias must have {units} elements")
    if op.options.keepNumDims:
        rules.require_shape((*x.shape[:-1], width), input=x)
    elif x.size and width:
        rule = f"input {rules.spell(x.shape)} must divide into rows of {width}"
        rules.require(x.size % width == 0, rule)

    in_rows = x.rank == 2 and width is not None and x.shape[1] == width
    if not (op.options.keepNumDims or in_rows):
        x = g.reshape(x, g.join([-1], g.lengths(w, [1])))
    y = g.op("MatMul", x, w.transposed((1, 0)))
    if bias is None:
        return y
    return g.op("Add", y, bias if bias.rank == 1 else g.reshape(bias, [-1]))


def _adjoint(x: Value) -> Value:
    return x.transposed((*range(x.rank - 2), x.rank - 1, x.rank - 2))


@builds("BATCH_MATMUL", "x y")
def _batch_matmul(g: Emitter, op: Operator, a: Value, b: Value) -> Value:
    rules.require_real(x=a, y=b)
    rules.require_rank(2, MAX_RANK, x=a, y=b)
    a = _adjoint(a) if op.options.adjointLhs else a
    b = _adjoint(b) if op.options.adjointRhs else b
    rule = f"matrices {rules.spell(a.shape[-2:])} and {rules.spell(b.shape[-2:])} do not multiply"
    rules.require(rules.may_equal(a.shape[-1], b.shape[-2]), rule)
    rules.require_broadcast(a.shape[:-2], b.shape[:-2])
    return g.op("MatMul", a, b)
