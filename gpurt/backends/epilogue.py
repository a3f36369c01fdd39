"""What a convolution does to each sum on its way to memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpurt.backends import Array


class Activation(NamedTuple):
    """Scale negative values by `slope`, then clamp: Relu, LeakyRelu and Clip in one form."""

    slope: float = 1.0
    low: float = -math.inf
    high: float = math.inf


LINEAR = Activation()


class Epilogue(NamedTuple):
    """`activation(sum + bias + residual)`. The residual has the result's shape and dtype."""

    bias: Array | None = None
    residual: Array | None = None
    activation: Activation = LINEAR
