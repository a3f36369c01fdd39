"""The error function, which numpy lacks, in place: with two arrays LLVM would have to guard
against their overlapping, and would not vectorise when they do.
"""

from __future__ import annotations

import math

import numpy as np

from gpurt.backends.cpu.jit import jit

# Minimax fits, highest power first, each good to 4e-8. Neither needs a division or an exponential.
# For |x| < 1, erf(x) = x + x * P(x * x).
_NEAR = tuple(
    np.array(
        [-5.63132787e-4, 4.91753136e-3, -2.67112968e-2, 0.112801797, -0.376123261, 0.128379122],
        np.float32,
    )
)
# For 1 <= x <= 4, erf(x) = 1 - Q(x - 1) ** 4. At 4 that rounds to 1.
_FAR = tuple(
    np.array(
        [
            *(-1.61637157e-4, 1.85170231e-3, -6.23639942e-3, -3.16859139e-3),
            *(5.05910257e-2, 4.36460203e-3, -0.415488198, 0.62976954),
        ],
        np.float32,
    )
)
_ONE, _LIMIT = np.float32(1), np.float32(4)


@jit(fastmath={"contract"})
def single(x: np.ndarray) -> None:
    """Both polynomials are evaluated for every element, so that the loop vectorises."""
    for i in range(x.size):
        value = x[i]
        magnitude = abs(value)
        square, offset = value * value, (_LIMIT if magnitude > _LIMIT else magnitude) - _ONE
        near, far = _NEAR[0], _FAR[0]
        for coefficient in _NEAR[1:]:
            near = near * square + coefficient
        for coefficient in _FAR[1:]:
            far = far * offset + coefficient
        far *= far
        result = magnitude + magnitude * near if magnitude < _ONE else _ONE - far * far
        x[i] = math.copysign(result, value)


@jit
def double(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])
