"""Distances from each row of one matrix to each column of another."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Namespace
from gpurt.devices.cpu.support.jit import jit
from gpurt.graph import frozen

_TASK_ROWS = 64
_TILE = 512  # points whose running sums stay in the nearest cache


def distances(xp: Namespace, x: np.ndarray, points: np.ndarray, power: float) -> np.ndarray:
    result = np.empty((len(x), points.shape[1]), x.dtype)
    x, points = frozen(x), frozen(points)  # Numba would compile for each mix of writable inputs

    def task(block: int) -> None:
        rows = slice(block * _TASK_ROWS, (block + 1) * _TASK_ROWS)
        _measure(x[rows], points, x.dtype.type(power), result[rows])

    xp.parallel(task, -(-len(x) // _TASK_ROWS))
    return result


@jit
def _measure(x: np.ndarray, points: np.ndarray, power: float, out: np.ndarray) -> None:
    for start in range(0, points.shape[1], _TILE):
        for i in range(len(x)):
            sums = out[i, start : start + _TILE]
            sums[:] = 0
            for feature in range(len(points)):
                value, others = x[i, feature], points[feature, start : start + _TILE]
                if power == 2:
                    for j in range(len(sums)):
                        sums[j] += (value - others[j]) * (value - others[j])
                elif power == 1:
                    for j in range(len(sums)):
                        sums[j] += abs(value - others[j])
                else:
                    for j in range(len(sums)):
                        sums[j] += abs(value - others[j]) ** power
