"""What a convolution or a dense layer does to each sum on its way to memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpurt.devices import Array, Namespace, formula
from gpurt.devices.formula import Term


class Activation(NamedTuple):
    """Scale negative values by `slope`, then clamp: Relu, LeakyRelu and Clip. Or else GELU."""

    slope: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    gelu: bool = False  # dense layers only


LINEAR, RELU, GELU = Activation(), Activation(low=0.0), Activation(gelu=True)


class Epilogue(NamedTuple):
    """`activation(sum + bias + residual)`. The residual has the result's shape and dtype."""

    bias: Array | None = None
    residual: Array | None = None
    activation: Activation = LINEAR


def finish(xp: Namespace, sums: Array, addend: Array | None, activation: Activation) -> Array:
    """`activation(sums + addend)` in a pass of its own, which may overwrite the sums."""
    terms = [sums] if addend is None else [sums, addend]
    return formula.evaluate(xp, _finished, *terms, spare=(0,), activation=activation)


def _finished(x: Term, addend: Term | None = None, *, activation: Activation) -> Term:
    slope, low, high, gelu = activation
    x = x + addend if addend else x
    if gelu:
        return formula.gelu(x)
    x = x if slope == 1 else formula.where(x < 0, x * slope, x)
    return x if (low, high) == (-math.inf, math.inf) else formula.clamp(x, low, high)
