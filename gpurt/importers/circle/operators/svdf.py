"""SVDF, the layer of keyword spotters: filters over one frame's features, and then over time."""

from __future__ import annotations

from gpurt.errors import UnsupportedError
from gpurt.importers.circle import quantisation, rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.operators import activations
from gpurt.importers.circle.registry import MEMORY, builds
from gpurt.importers.circle.values import Value

_RELU = 1


@builds("SVDF", f"input feature_weights time_weights bias? {MEMORY}")
def _svdf(
    g: Emitter, op: Operator, x: Value, feature: Value, time: Value, bias: Value | None, past: Value
) -> tuple[Value, Value]:
    """The memory has each filter's response to the last frames, the oldest first."""
    matrices = {"input": x, "feature_weights": feature, "time_weights": time, "memory": past}
    rules.require_real(**matrices, bias=bias)
    rules.require_rank(2, **matrices)
    (filters, frames), rank = (n or 0 for n in time.shape), op.options.rank
    rules.require(filters and frames, "time_weights must have a fixed shape, and not be empty")
    rules.require(rank > 0 and not filters % rank, f"rank {rank} must divide {filters} filters")
    rules.require_shape((filters, x.shape[1]), feature_weights=feature)
    rules.require_shape((filters // rank,), bias=bias)
    rules.require_shape((x.shape[0], filters * frames), memory=past)

    newest = g.op("MatMul", x, feature.transposed((1, 0)))
    if scale := op.inputs[-1] and op.inputs[-1].quantisation:
        newest = quantisation.rounded(g, newest, scale)
    newest = g.op("Unsqueeze", newest, [2])
    older = g.op("Slice", g.reshape(past, [-1, filters, frames]), [1], [frames], [2])
    older = g.op("Expand", older, g.join(g.lengths(x, [0]), [1, 1]))
    memory = g.op("Concat", older, newest, axis=2)

    terms = g.reshape(g.op("Mul", memory, time), [-1, filters // rank, rank * frames])
    y = g.op("ReduceSum", terms, [2], keepdims=0)
    y = g.op("Add", y, bias) if bias else y
    return _activated(g, op, y), g.reshape(memory, [-1, filters * frames])


def _activated(g: Emitter, op: Operator, y: Value) -> Value:
    """LiteRT's integer kernel asks for RELU, and leaves it to the range of the output."""
    code = op.options.fusedActivationFunction
    if op.outputs[0].dtype.kind == "f":
        return activations.apply(g, code, y)
    if code not in (0, _RELU):
        raise UnsupportedError("in integers, a fused activation other than RELU is not supported")
    return y
