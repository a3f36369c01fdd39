"""Which inputs each output of a resized axis reads, and with what weights. All on the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.graph import frozen

TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
_TIE = 1e-6  # a place this near to halfway has missed it by rounding alone
ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Axis:
    length: int
    resized: int
    scale: float
    transform: str
    start: float = 0.0  # the region of interest, as fractions of the length
    end: float = 1.0

    @property
    def is_unchanged(self) -> bool:
        return (self.resized, self.scale, self.start, self.end) == (self.length, 1, 0, 1)

    def sources(self, dtype: Any) -> np.ndarray:
        """Where each output lies in the input."""
        x, last = np.arange(self.resized, dtype=dtype), self.length - 1
        scale, start, end = map(dtype, (self.scale, self.start, self.end))
        match self.transform:
            case "asymmetric":
                return x / scale
            case "tf_half_pixel_for_nn":
                return (x + 0.5) / scale
            case "align_corners":
                return x * last / max(self.resized - 1, 1)
            case "tf_crop_and_resize" if self.resized > 1:
                return start * last + x * (end - start) * last / (self.resized - 1)
            case "tf_crop_and_resize":
                return x + 0.5 * (start + end) * last
            case "pytorch_half_pixel" if self.resized == 1:
                return x
            case "half_pixel_symmetric":
                margin = self.length / 2 * (1 - self.resized / (scale * self.length))
                return margin + (x + 0.5) / scale - 0.5
        return (x + 0.5) / scale - 0.5

    def outside(self) -> np.ndarray:
        """The outputs of a crop that lie beyond the input."""
        sources = self.sources(np.float32)
        return (sources < 0) | (sources > self.length - 1)


@functools.lru_cache(maxsize=128)
def nearest(axis: Axis, rounding: str) -> np.ndarray:
    # Scales are float32, and so is this arithmetic: in float64, 3 / 0.6f falls just short of 5.
    sources = ROUNDINGS[rounding](axis.sources(np.float32).astype(np.float64))
    return frozen(np.clip(sources, 0, axis.length - 1).astype(np.int64))


@functools.lru_cache(maxsize=128)
def weighted(
    axis: Axis, cubic_a: float | None, antialias: bool, exclude_outside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights, both [output, tap]. The filter is linear unless `cubic_a` is given."""
    squeeze = min(axis.scale, 1.0) if antialias else 1.0
    radius = math.ceil((1 if cubic_a is None else 2) / squeeze)
    sources = np.clip(axis.sources(np.float64), -1, axis.length)[:, None]
    indices = np.floor(sources).astype(np.int64) + np.arange(1 - radius, radius + 1)
    distances = np.abs(indices - sources) * squeeze
    weights = np.maximum(1 - distances, 0) if cubic_a is None else cubic(np, distances, cubic_a)
    if exclude_outside:
        weights[(indices < 0) | (indices >= axis.length)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals == 0, 1, totals)
    return frozen(np.clip(indices, 0, axis.length - 1)), frozen(weights)


def cubic(xp: Any, distance: Any, a: float) -> Any:
    """Keys's cubic convolution filter."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return xp.where(distance < 1, near, far * (distance < 2))
