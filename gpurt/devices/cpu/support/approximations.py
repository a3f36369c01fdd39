"""The float32 functions that numpy and a compiled loop must agree on, good to about three ulps.

They are rules over exact primitives, so either way of running them gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices.formula import (
    Formula,
    Term,
    call,
    clamp,
    copysign,
    equal,
    minimum,
    traced,
    where,
)

# Highest power first. The two for erf are minimax fits, with errors under 4e-8.
# For |x| < 1, erf(x) = x + x * P(x * x).
_ERF_NEAR = (-5.63132787e-4, 4.91753136e-3, -2.67112968e-2, 0.112801797, -0.376123261, 0.128379122)
# For 1 <= x <= 4, erf(x) = 1 - P(x - 1) ** 4. At 4 that rounds to 1.
_ERF_FAR = (
    *(-1.61637157e-4, 1.85170231e-3, -6.23639942e-3, -3.16859139e-3),
    *(5.05910257e-2, 4.36460203e-3, -0.415488198, 0.62976954),
)
# For |x| <= log(2) / 2, expm1(x) = x + x * x * P(x).
_EXPM1 = tuple(1 / math.factorial(n) for n in range(7, 1, -1))

_LOG2_HIGH = 355 / 512  # so few bits that its multiples are exact
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_ROUNDER = 3 << 22  # adding this leaves the nearest integer in the low bits
_ROUNDER_BITS = np.float32(_ROUNDER).view(np.int32)


def _horner(coefficients: Sequence[float], x: Term) -> Term:
    result = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def _reduce(x: Term) -> tuple[Term, Term]:
    """The integer n and the small p for which exp(x) = 2 ** n * (1 + p)."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    rest = x - n * _LOG2_HIGH - n * _LOG2_LOW
    return shifted.view(np.int32) - _ROUNDER_BITS, rest + rest * rest * _horner(_EXPM1, rest)


def _two_to(n: Term) -> Term:
    return call("left_shift", n + 127, 23).view(np.float32)


def exp(x: Term) -> Term:
    n, p = _reduce(clamp(x, -104, 89))
    half = call("right_shift", n, 1)  # 2 ** n itself may be out of range
    return (1 + p) * _two_to(half) * _two_to(n - half)


def exp_of_negative(x: Term) -> Term:
    """For a softmax. What would be subnormal, which many processors are slow to make, is 0."""
    n, p = _reduce(call("maximum", -87, x))
    return where(x < -87, 0, (1 + p) * _two_to(n))


def expm1(x: Term) -> Term:
    n, p = _reduce(clamp(x, -20, 89))
    scale = _two_to(n - 1)
    return where(abs(x) < 2.0**-25, x, (p * scale + (scale - 0.5)) * 2)


def sigmoid(x: Term) -> Term:
    n, p = _reduce(clamp(-x, -20, 89))
    return 1 / (1 + (1 + p) * _two_to(n))


def tanh(x: Term) -> Term:
    n, p = _reduce(minimum(20, 2 * abs(x)))
    grown = p * _two_to(n) + (_two_to(n) - 1)  # expm1(2 * |x|)
    return copysign(grown / (grown + 2), x)


def erf(x: Term) -> Term:
    size = abs(x)
    near = size + size * _horner(_ERF_NEAR, size * size)
    root = _horner(_ERF_FAR, minimum(4, size) - 1)
    return copysign(where(size < 1, near, 1 - (root * root) * (root * root)), x)


def gelu(x: Term) -> Term:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def round_to_bfloat16(x: Term) -> Term:
    """Exact. Ties go to even."""
    bits = x.view(np.uint32)
    rounded = (bits + 0x7FFF + (call("right_shift", bits, 16) & 1)) & 0xFFFF0000
    return where(equal(x, x), rounded.view(np.float32), np.nan)


_RULES = {f.__name__: f for f in (erf, exp, expm1, gelu, round_to_bfloat16, sigmoid, tanh)}


def approximation(primitive: str, dtype: np.dtype) -> Formula | None:
    return traced(_RULES[primitive], dtype) if primitive in _RULES and dtype == np.float32 else None
