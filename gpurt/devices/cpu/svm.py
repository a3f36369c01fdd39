"""Support vector machines' own loops, on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import inner, jit

BLOCK_ELEMENTS = 1 << 17  # of the rows-by-vectors matrix at one time, to stay in the cache


def radial_basis(xp: Namespace, x: Array, vectors: Array, gamma: float) -> Array:
    out = _squared_distances(np.ascontiguousarray(x), vectors)
    out *= -gamma
    return np.exp(out, out=out)


def vote(xp: Namespace, decisions: Array, labels: Array) -> Array:
    return labels[_wins(decisions, len(labels)).argmax(axis=1)]


def couple(xp: Namespace, pairwise: Array, classes: int) -> Array:
    return _couple(pairwise, classes)


@jit
def _squared_distances(x: Any, vectors: Any) -> Any:
    out = np.zeros((len(x), vectors.shape[1]), x.dtype)
    for row in range(len(x)):
        for j in range(x.shape[1]):
            value = x[row, j]
            for v in range(vectors.shape[1]):
                out[row, v] += (value - vectors[j, v]) ** 2
    return out


@jit
def _wins(decisions: Any, classes: int) -> Any:
    wins = np.zeros((len(decisions), classes), np.int32)
    for row in range(len(decisions)):
        pair = 0
        for i in range(classes):
            for j in range(i + 1, classes):
                wins[row, i if decisions[row, pair] > 0 else j] += 1
                pair += 1
    return wins


@jit
def _couple(pairwise: Any, classes: int) -> Any:
    out = np.empty((len(pairwise), classes), pairwise.dtype)
    q, p, qp = np.empty((classes, classes)), np.empty(classes), np.empty(classes)
    for row in range(len(pairwise)):
        pair = 0
        for i in range(classes):
            p[i], q[i, i] = 1 / classes, 0
        for i in range(classes):
            for j in range(i + 1, classes):
                r = pairwise[row, pair]
                q[i, j] = q[j, i] = -r * (1 - r)
                q[i, i] += (1 - r) ** 2
                q[j, j] += r**2
                pair += 1
        for _ in range(100):
            if _improve(q, p, qp):
                break
        for i in range(classes):
            out[row, i] = p[i]
    return out


@inner
def _improve(q: Any, p: Any, qp: Any) -> bool:
    """One sweep over the coordinates of `p`, unless it is already good enough."""
    classes, pqp, error = len(p), 0.0, 0.0
    for i in range(classes):
        qp[i] = 0
        for j in range(classes):
            qp[i] += q[i, j] * p[j]
        pqp += p[i] * qp[i]
    for i in range(classes):
        error = max(error, abs(qp[i] - pqp))
    if error < 0.005 / classes:
        return True
    for i in range(classes):
        change = (pqp - qp[i]) / q[i, i]
        p[i] += change
        pqp = (pqp + change * (change * q[i, i] + 2 * qp[i])) / (1 + change) ** 2
        for j in range(classes):
            qp[j] = (qp[j] + change * q[i, j]) / (1 + change)
            p[j] /= 1 + change
    return False
