"""Normalisation over channels or over an image."""

from __future__ import annotations

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value

_SMALLEST_NORM = 1e-6  # LiteRT's, which leaves a vector of zeros as it is


@builds("L2_NORMALIZATION", "input", fused=True)
def _l2(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    rules.require_rank(1, MAX_RANK, input=x)
    norm = g.op("ReduceL2", x.stored(), [x.layout[-1]]).transposed(x.layout)
    return g.map("Div", x, g.map("Max", norm, _SMALLEST_NORM))


def _per_channel(g: Emitter, role: str, parameter: Value, x: Value, axis: int) -> Value:
    size, channels = parameter.size, x.shape[axis]
    fits = size == 1 or rules.may_equal(size, channels)
    rules.require(fits, f"{role} must have 1 or {channels} elements, not {size}")
    if parameter.rank != 1:
        parameter = g.reshape(parameter, [-1])
    return g.op("Expand", parameter, g.lengths(x, [axis])) if size == 1 else parameter


@builds("INSTANCE_NORM", "input gamma beta", fused=True)
def _instance(g: Emitter, op: Operator, x: Value, gamma: Value, beta: Value) -> Value:
    """An image has its channels last, but a sequence has them first."""
    rules.require_real(input=x, gamma=gamma, beta=beta)
    rules.require_rank(3, 4, input=x)
    x = x.channels_first() if x.rank == 4 else x
    gamma, beta = _per_channel(g, "gamma", gamma, x, 1), _per_channel(g, "beta", beta, x, 1)
    y = g.op("InstanceNormalization", x, gamma, beta, epsilon=op.options.epsilon)
    return y.channels_last() if x.rank == 4 else y


@builds("RMS_NORM", "input gamma")
def _rms(g: Emitter, op: Operator, x: Value, gamma: Value) -> Value:
    rules.require_real(input=x, gamma=gamma)
    rules.require_rank(1, MAX_RANK, input=x)
    gamma = _per_channel(g, "gamma", gamma, x, -1)
    return g.op("RMSNormalization", x, gamma, epsilon=op.options.epsilon)


@builds("LOCAL_RESPONSE_NORMALIZATION", "input")
def _local_response(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    rules.require_rank(4, input=x)
    rules.require_at_least(0, radius=op.options.radius)
    size, beta, bias = 2 * op.options.radius + 1, op.options.beta, op.options.bias
    alpha = op.options.alpha * size  # ONNX weighs the mean of the squares, not their sum
    y = g.op("LRN", x.channels_first(), size=size, alpha=alpha, beta=beta, bias=bias)
    return y.channels_last()
