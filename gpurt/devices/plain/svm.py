"""Support vector machines' own steps."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.plain.distances import distances

BLOCK_ELEMENTS = 1 << 17


def radial_basis(xp: Namespace, x: Array, vectors: Array, gamma: float) -> Array:
    return np.exp(distances(xp, x, vectors, 2) * -gamma)


def vote(xp: Namespace, decisions: Array, labels: Array) -> Array:
    winners = np.where(decisions > 0, *np.triu_indices(len(labels), 1))
    wins = np.zeros((len(decisions), len(labels)), np.int32)
    np.add.at(wins, (np.arange(len(wins))[:, None], winners), 1)
    return labels[wins.argmax(axis=1)]


def couple(xp: Namespace, pairwise: Array, classes: int) -> Array:
    """Rows go along the last axis, and each keeps its `p` from the moment that it is good."""
    q = np.zeros((classes, classes, len(pairwise)))
    for i, j, r in zip(*np.triu_indices(classes, 1), pairwise.T, strict=True):
        rest = 1 - r.astype(np.float64)
        q[i, j] = q[j, i] = -r * rest
        q[i, i] += rest * rest
        q[j, j] += r * r
    p = np.full((classes, len(pairwise)), 1 / classes)
    for _ in range(100):
        qp = (q * p).cumsum(axis=1)[:, -1]  # in order, which `sum` is not
        pqp = (p * qp).cumsum(axis=0)[-1]
        is_good = np.fmax.reduce(abs(qp - pqp), initial=0) < 0.005 / classes
        if is_good.all():
            break
        p = np.where(is_good, p, _improved(q, p.copy(), qp, pqp))
    return p.T.astype(pairwise.dtype, order="C")


def _improved(q: Array, p: Array, qp: Array, pqp: Array) -> Array:
    for i in range(len(p)):
        change = (pqp - qp[i]) / q[i, i]
        p[i] += change
        pqp = (pqp + change * (change * q[i, i] + 2 * qp[i])) / (1 + change) ** 2
        qp, p = (qp + change * q[i]) / (1 + change), p / (1 + change)
    return p
