"""A dense layer or a convolution of 8-bit integers, as both devices compute it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt.devices import Array
from gpurt.devices.epilogue import LINEAR, Activation
from gpurt.windows import Window

Run = Callable[[Array, Array, Array, Window | None], Array]  # x, its scale and zero point, window


@dataclass(frozen=True, eq=False)
class IntegerLayer:
    """What is known at load, on the host. The four vectors have a value for each filter.

    With `sums = sum((x - zero point) * (weights - zero_points)) + integer_bias`, in int32 that
    wraps around, and `real = float32(sums) * (scale of x * scales)`, the result is, by its `dtype`:

        int32        sums
        float32      activation(real + bias)
        int8, uint8  clamp(rint(real) + zero, low, high)
    """

    weights: np.ndarray  # int8 or uint8 [groups, filters of a group, channels of a group, taps]
    zero_points: np.ndarray  # int32, within the range of the weights' dtype
    integer_bias: np.ndarray  # int32
    scales: np.ndarray  # float32
    bias: np.ndarray  # float32
    dtype: np.dtype
    activation: Activation = LINEAR
    zero: int = 0
    low: int = 0
    high: int = 0

    @property
    def filters(self) -> int:
        return len(self.scales)


def joined(layers: Sequence[IntegerLayer]) -> IntegerLayer:
    """One layer with the filters of all these, which have one group and are otherwise alike."""
    if len(layers) == 1:
        return layers[0]
    names = "zero_points", "integer_bias", "scales", "bias"
    vectors: dict[str, Any] = {n: np.concatenate([getattr(x, n) for x in layers]) for n in names}
    return replace(layers[0], weights=np.concatenate([x.weights for x in layers], 1), **vectors)
