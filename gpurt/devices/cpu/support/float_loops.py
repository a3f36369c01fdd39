"""Loops for the functions that numpy lacks or does not vectorise, each good to two or three ulps.

They have no branches that LLVM cannot turn into selects. Those that keep the dtype work in place:
given two arrays, LLVM falls back on scalar code whenever they overlap.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpurt.devices.cpu.support.jit import jit

f32, i32 = np.float32, np.int32  # Numba would widen anything that met a Python number
_vectorised = jit(fastmath={"contract"})


def _polynomial(*coefficients: float) -> tuple[np.float32, ...]:
    return tuple(map(f32, coefficients))


# Highest power first. The two for erf are minimax fits, with errors under 4e-8.
# For |x| < 1, erf(x) = x + x * P(x * x).
_ERF_NEAR = _polynomial(
    -5.63132787e-4, 4.91753136e-3, -2.67112968e-2, 0.112801797, -0.376123261, 0.128379122
)
# For 1 <= x <= 4, erf(x) = 1 - P(x - 1) ** 4. At 4 that rounds to 1.
_ERF_FAR = _polynomial(
    *(-1.61637157e-4, 1.85170231e-3, -6.23639942e-3, -3.16859139e-3),
    *(5.05910257e-2, 4.36460203e-3, -0.415488198, 0.62976954),
)
# For |x| <= log(2) / 2, expm1(x) = x + x * x * P(x).
_EXPM1 = _polynomial(*(1 / math.factorial(n) for n in range(7, 1, -1)))

_LOG2_HIGH = f32(355 / 512)  # so few bits that its multiples are exact
_LOG2_LOW = f32(math.log(2) - 355 / 512)
_ROUNDER = f32(3 << 22)  # adding this leaves the nearest integer in the low bits
_ROUNDER_BITS = _ROUNDER.view(i32)


@_vectorised
def _horner(coefficients: Any, x: Any) -> Any:
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@_vectorised
def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = f32(low) if f32(low) > x else x
    return f32(high) if f32(high) < x else x


@_vectorised
def _reduce(x: Any) -> tuple[Any, Any]:
    """The integer n and the small p for which exp(x) = 2 ** n * (1 + p)."""
    shifted = f32(x * f32(1 / math.log(2)) + _ROUNDER)
    n = shifted - _ROUNDER
    rest = x - n * _LOG2_HIGH - n * _LOG2_LOW
    return i32(shifted.view(i32) - _ROUNDER_BITS), rest + rest * rest * _horner(_EXPM1, rest)


@_vectorised
def _two_to(n: Any) -> Any:
    return i32((n + 127) << 23).view(f32)


@_vectorised
def exp(x: np.ndarray) -> None:
    for i in range(x.size):
        n, p = _reduce(_clamp(x[i], -104, 89))
        half = i32(n >> 1)  # 2 ** n itself may be out of range
        x[i] = (f32(1) + p) * _two_to(half) * _two_to(n - half)


@_vectorised
def expm1(x: np.ndarray) -> None:
    for i in range(x.size):
        n, p = _reduce(_clamp(x[i], -20, 89))
        scale = _two_to(n - 1)
        result = (p * scale + (scale - f32(0.5))) * f32(2)
        x[i] = x[i] if abs(x[i]) < f32(2.0**-25) else result


@_vectorised
def sigmoid(x: np.ndarray) -> None:
    for i in range(x.size):
        n, p = _reduce(_clamp(-x[i], -20, 89))
        x[i] = f32(1) / (f32(1) + (f32(1) + p) * _two_to(n))


@_vectorised
def tanh(x: np.ndarray) -> None:
    for i in range(x.size):
        n, p = _reduce(_clamp(f32(2) * abs(x[i]), 0, 20))
        grown = p * _two_to(n) + (_two_to(n) - f32(1))  # expm1(2 * |x|)
        x[i] = math.copysign(grown / (grown + f32(2)), x[i])


@_vectorised
def _erf(x: Any) -> Any:
    size = abs(x)
    near = size + size * _horner(_ERF_NEAR, size * size)
    root = _horner(_ERF_FAR, _clamp(size, 0, 4) - f32(1))
    far = f32(1) - (root * root) * (root * root)
    return math.copysign(near if size < f32(1) else far, x)


@_vectorised
def erf(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = _erf(x[i])


@_vectorised
def gelu_of(x: Any) -> Any:
    return f32(0.5) * x * (f32(1) + _erf(x * f32(math.sqrt(0.5))))


@_vectorised
def gelu(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = gelu_of(x[i])


@_vectorised
def exp_of_negatives(x: np.ndarray) -> None:
    """For a softmax. What would be subnormal, which many processors are slow to make, is 0."""
    for i in range(x.size):
        n, p = _reduce(_clamp(x[i], -87, 0))
        x[i] = f32(0) if x[i] < f32(-87) else (f32(1) + p) * _two_to(n)


@jit
def erf_of_doubles(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])


@jit
def from_half(bits: np.ndarray, out: np.ndarray) -> None:
    """`bits` are float16 values viewed as int16."""
    for i in range(bits.size):
        word = i32(bits[i])
        size = i32(word & 0x7FFF)
        bias = 224 << 23 if size >= 0x7C00 else 112 << 23  # infinity and NaN stay what they are
        normal = i32((size << 13) + bias).view(f32)
        value = f32(size) * f32(2.0**-24) if size < 0x400 else normal
        out[i] = math.copysign(value, i32(word).view(f32))


@jit
def to_half(x: np.ndarray, bits: np.ndarray) -> None:
    for i in range(x.size):
        size = abs(x[i])
        word = f32(size).view(i32)
        normal = i32(word - (112 << 23) + 0xFFF + ((word >> 13) & 1)) >> 13  # ties go to even
        subnormal = f32(size + f32(0.5)).view(i32) & 0x7FF  # the addition does the rounding
        code = i32(subnormal if size < f32(2.0**-14) else normal)
        code = i32(code if size < f32(65520) else 0x7C00 if size == size else 0x7E00)
        bits[i] = code | ((f32(x[i]).view(i32) >> 16) & 0x8000)


@jit(inline="always")
def activate(value: float, activation: tuple) -> float:
    """The piecewise linear kinds of `Activation`, whose fields come in the value's type."""
    slope, low, high, _ = activation
    value = value * slope if value < 0 else value
    value = low if value < low else value
    return high if value > high else value
