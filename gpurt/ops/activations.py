"""Activation functions. All of them pass NaN on, except where the standard's formula drops it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.ops.axes import check_choice
from gpurt.ops.rules import elementwise


@elementwise("Relu")
def relu(x: Term, **_: Any) -> Term:
    return f.clamp(x, 0, np.inf if x.is_float else np.iinfo(x.dtype).max)  # faster than `maximum`


@elementwise("LeakyRelu")
def leaky_relu(x: Term, *, alpha: float | Term, **_: Any) -> Term:
    return f.where(x < 0, x * alpha, x)


@elementwise("PRelu", since=7)
def parametric_relu(x: Term, slope: Term) -> Term:
    return leaky_relu(x, alpha=slope.shaped("within", x))


@elementwise("ThresholdedRelu", since=10)
def thresholded_relu(x: Term, *, alpha: float) -> Term:
    return f.where(x > alpha, x, 0)


@elementwise("Elu")
def elu(x: Term, *, alpha: float, **_: Any) -> Term:
    return f.where(x < 0, alpha * f.expm1(x), x)


@elementwise("Selu")
def selu(x: Term, *, alpha: float, gamma: float, **_: Any) -> Term:
    return gamma * elu(x, alpha=alpha)


@elementwise("Celu")
def celu(x: Term, *, alpha: float) -> Term:
    return f.where(x < 0, alpha * f.expm1(x / alpha), x)


@elementwise("Sigmoid")
def sigmoid(x: Term, **_: Any) -> Term:
    return f.sigmoid(x)


@elementwise("HardSigmoid")
def hard_sigmoid(x: Term, *, alpha: float, beta: float, **_: Any) -> Term:
    return f.clamp(alpha * x + beta, 0, 1)


@elementwise("HardSwish")
def hard_swish(x: Term) -> Term:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@elementwise("Swish")
def swish(x: Term, *, alpha: float) -> Term:
    return x * f.sigmoid(x if alpha == 1 else alpha * x)


@elementwise("Softplus")
def softplus(x: Term) -> Term:
    return f.maximum(x, 0) + f.log1p(f.exp(-abs(x)))  # which cannot overflow


@elementwise("Softsign")
def softsign(x: Term) -> Term:
    return x / (1 + abs(x))


@elementwise("Mish")
def mish(x: Term) -> Term:
    # tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2), and is 1 to the last bit past x = 20.
    e = f.exp(f.minimum(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


@elementwise("Gelu")
def gelu(x: Term, *, approximate: str) -> Term:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return f.gelu(x)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * f.sigmoid(x * (scale + scale * 0.044715 * (x * x)))


@elementwise("SwiGLU")
def swiglu(gate: Term, value: Term, *, alpha: float) -> Term:
    return swish(gate, alpha=alpha) * value.shaped("matching", gate)


@elementwise("GeGLU")
def geglu(gate: Term, value: Term, *, approximate: str) -> Term:
    return gelu(gate, approximate=approximate) * value.shaped("matching", gate)


@elementwise("Shrink")
def shrink(x: Term, *, bias: float, lambd: float) -> Term:
    x = x if x.is_float else x.astype(np.float64)
    return f.where(x < -lambd, x + bias, f.where(x > lambd, x - bias, 0))
