"""Filter one axis of an array on the CPU."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpurt.backends import Namespace
from gpurt.backends.cpu.jit import jit
from gpurt.backends.cpu.sweep import flat, over_planes


def along_axis(
    xp: Namespace, x: np.ndarray, indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`y[a, i, b] = sum(weights[i] * x[a, indices[i], b])`, from tables on the host.

    A tap of weight zero is skipped, so that an infinity does not spread to its neighbours.
    """
    outer, length, inner = x.shape
    y = np.zeros((outer, len(indices), inner), x.dtype)
    arguments = flat(x), length, inner, indices, weights, y.reshape(-1)
    over_planes(xp, outer, indices.size * inner, lambda *r: _filter(*r, *arguments))
    return y


@jit
def _filter(
    first: int,
    end: int,
    x: np.ndarray,
    length: int,
    inner: int,
    indices: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
) -> None:
    outputs, taps = indices.shape
    for line in range(first, end):
        for i in range(outputs):
            to = (line * outputs + i) * inner
            for tap in range(taps):
                weight, source = weights[i, tap], (line * length + indices[i, tap]) * inner
                if weight == 0:
                    continue
                if inner == 1:  # spare the last axis the set-up of a vector loop
                    y[uint64(to)] += weight * x[uint64(source)]
                else:
                    for j in range(inner):
                        y[uint64(to + j)] += weight * x[uint64(source + j)]
