"""A linear model over numbers and category codes, on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import jit


def gather_scores(xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array) -> Array:
    return _gather_scores(np.ascontiguousarray(x), numbers, offsets, weights)


@jit
def _gather_scores(x: Any, numbers: int, offsets: Any, weights: Any) -> Any:
    out = np.zeros((len(x), weights.shape[1]))
    for row in range(len(x)):
        for j in range(x.shape[1]):
            at = j if j < numbers else offsets[j] + np.int64(x[row, j])
            factor = np.float64(x[row, j]) if j < numbers else 1.0
            for k in range(weights.shape[1]):
                out[row, k] += factor * weights[at, k]
    return out
