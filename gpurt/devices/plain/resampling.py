"""Weighted sums of an array's elements: along one axis, or at scattered points."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def along_axis(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    y = np.zeros((len(x), len(indices), x.shape[2]), x.dtype)
    for at, weight in zip(indices.T, weights.T[:, :, None], strict=True):
        np.add(y, weight * x[:, at], out=y, where=weight != 0)
    return y


def at_points(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    y = np.zeros((*x.shape[:2], indices.shape[2]), x.dtype)
    for at, weight in zip(indices[:, :, None], weights[:, :, None], strict=True):
        np.add(y, weight * np.take_along_axis(x, at, axis=2), out=y, where=weight != 0)
    return y
