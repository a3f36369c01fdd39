"""Activations, as operators of their own and fused into others."""

from __future__ import annotations

from gpurt.errors import UnsupportedError
from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import MAX_RANK, Operator
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value

_FUSED = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}
_SIGN_BIT = 5
_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_PLAIN = {
    "ELU": "Elu",
    "HARD_SWISH": "HardSwish",
    "LOGISTIC": "Sigmoid",
    "RELU": "Relu",
    "TANH": "Tanh",
}


def apply(g: Emitter, code: int, x: Value) -> Value:
    """Apply an `ActivationFunctionType`."""
    if code not in _FUSED:
        name = "SIGN_BIT" if code == _SIGN_BIT else code
        raise UnsupportedError(f"the fused activation {name} is not supported")
    return _activate(g, _FUSED[code], x) if code else x


def _activate(g: Emitter, name: str, x: Value) -> Value:
    return g.map("Clip", x, *_BOUNDS[name]) if name in _BOUNDS else g.map(_PLAIN[name], x)


@builds(" ".join([*_PLAIN, *_BOUNDS]), "input")
def _activation(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return _activate(g, op.name, x)


@builds("LEAKY_RELU", "input")
def _leaky_relu(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.map("LeakyRelu", x, alpha=op.options.alpha)


@builds("GELU", "input")
def _gelu(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.map("Gelu", x, approximate="tanh" if op.options.approximate else "none")


@builds("PRELU", "input alpha")
def _prelu(g: Emitter, op: Operator, x: Value, alpha: Value) -> Value:
    rules.require_real(input=x, alpha=alpha)
    rules.require_rank(0, x.rank, alpha=alpha)
    rules.require_broadcast(x.shape, alpha.shape)
    return g.map("PRelu", x, alpha)


@builds("SOFTMAX", "input")
def _softmax(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    rules.require_rank(1, MAX_RANK, input=x)
    if op.options.beta != 1:
        x = g.map("Mul", x, op.options.beta)
    return g.op("Softmax", x, axis=-1)


@builds("LOG_SOFTMAX", "input")
def _log_softmax(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    rules.require_rank(1, MAX_RANK, input=x)
    return g.op("LogSoftmax", x, axis=-1)
