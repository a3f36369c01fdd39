"""Distances from each row of one matrix to each column of another."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def distances(xp: Namespace, x: Array, points: Array, power: float) -> Array:
    result = np.zeros((len(x), points.shape[1]), x.dtype)
    for values, others in zip(x.T, points, strict=True):
        result += abs(values[:, None] - others) ** power
    return result
