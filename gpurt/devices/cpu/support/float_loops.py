"""Functions of floats for Numba's loops, with no branches that LLVM cannot turn into selects."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpurt.devices.cpu.support import approximations
from gpurt.devices.cpu.support.jit import jit

f32 = np.float32  # Numba would widen anything that met a Python number
_vectorised = jit(fastmath={"contract"})

_ERF_NEAR = tuple(map(f32, approximations.ERF_NEAR))
_ERF_FAR = tuple(map(f32, approximations.ERF_FAR))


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
def _erf(x: Any) -> Any:
    size = abs(x)
    near = size + size * _horner(_ERF_NEAR, size * size)
    root = _horner(_ERF_FAR, _clamp(size, 0, 4) - f32(1))
    far = f32(1) - (root * root) * (root * root)
    return math.copysign(near if size < f32(1) else far, x)


@_vectorised
def gelu_of(x: Any) -> Any:
    return f32(0.5) * x * (f32(1) + _erf(x * f32(math.sqrt(0.5))))


@jit
def erf_of_doubles(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])


@jit(inline="always")
def activate(value: float, activation: tuple) -> float:
    """The piecewise linear kinds of `Activation`, whose fields come in the value's type."""
    slope, low, high, _ = activation
    value = value * slope if value < 0 else value
    value = low if value < low else value
    return high if value > high else value
