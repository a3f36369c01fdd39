"""Normalisation over channels or over an image."""

from __future__ import annotations

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value

_SMALLEST_NORM = 1e-6  # LiteRT's, which leaves a vector of zeros as it is


def _validate_l2(op: Operator, x: Value) -> None:
    rules.require_real(input=x)
    rules.require_rank(1, MAX_RANK, input=x)


@builds("L2_NORMALIZATION", "input", _validate_l2, fused=True)
def _l2(g: Emitter, op: Operator, x: Value) -> Value:
    norm = g.op("ReduceL2", x.stored(), [x.layout[-1]]).transposed(x.layout)
    return g.map("Div", x, g.map("Max", norm, _SMALLEST_NORM))


def _require_per_channel(channels: int | None, **inputs: Value) -> None:
    for role, x in inputs.items():
        fits = x.size == 1 or rules.may_equal(x.size, channels)
        rules.require(fits, f"{role} must have 1 or {channels} elements, not {x.size}")


def _per_channel(g: Emitter, parameter: Value, x: Value, axis: int) -> Value:
    if parameter.rank != 1:
        parameter = g.reshape(parameter, [-1])
    return g.op("Expand", parameter, g.lengths(x, [axis])) if parameter.size == 1 else parameter


def _validate_instance(op: Operator, x: Value, gamma: Value, beta: Value) -> None:
    rules.require_real(input=x, gamma=gamma, beta=beta)
    rules.require_rank(3, 4, input=x)
    _require_per_channel(x.shape[3 if x.rank == 4 else 1], gamma=gamma, beta=beta)


@builds("INSTANCE_NORM", "input gamma beta", _validate_instance, fused=True)
def _instance(g: Emitter, op: Operator, x: Value, gamma: Value, beta: Value) -> Value:
    """An image has its channels last, but a sequence has them first."""
    x = x.channels_first() if x.rank == 4 else x
    gamma, beta = _per_channel(g, gamma, x, 1), _per_channel(g, beta, x, 1)
    y = g.op("InstanceNormalization", x, gamma, beta, epsilon=op.options.epsilon)
    return y.channels_last() if x.rank == 4 else y


def _validate_rms(op: Operator, x: Value, gamma: Value) -> None:
    rules.require_real(input=x, gamma=gamma)
    rules.require_rank(1, MAX_RANK, input=x)
    _require_per_channel(x.shape[-1], gamma=gamma)


@builds("RMS_NORM", "input gamma", _validate_rms)
def _rms(g: Emitter, op: Operator, x: Value, gamma: Value) -> Value:
    gamma = _per_channel(g, gamma, x, -1)
    return g.op("RMSNormalization", x, gamma, epsilon=op.options.epsilon)


def _validate_local_response(op: Operator, x: Value) -> None:
    rules.require_real(input=x)
    rules.require_rank(4, input=x)
    rules.require_at_least(0, radius=op.options.radius)


@builds("LOCAL_RESPONSE_NORMALIZATION", "input", _validate_local_response)
def _local_response(g: Emitter, op: Operator, x: Value) -> Value:
    options, size = op.options, 2 * op.options.radius + 1
    alpha = options.alpha * size  # ONNX weighs the mean of the squares, not their sum
    y = g.op(
        "LRN", x.channels_first(), size=size, alpha=alpha, beta=options.beta, bias=options.bias
    )
    return y.channels_last()
