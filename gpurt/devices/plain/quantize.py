"""Quantise a tensor over its own range."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def over_range(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.array(1 if high == low else (high - low) / 255, np.float32)
    zero = _codes(-low, scale, 0)
    return _codes(x, scale, zero), scale, zero


def _codes(x: Array, scale: Array, zero: Array | int) -> Array:
    """A NaN gives 0."""
    return np.array(np.fmin(np.fmax(np.rint(x / scale) + zero, 0), 255), np.uint8)
