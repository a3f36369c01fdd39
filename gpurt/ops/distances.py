"""Pairwise distances, which `passes/distances.py` finds written out as a Scan."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.ops.registry import op


@op("Distances", domain=INTERNAL)
def distances(xp: Namespace, x: Array, points: Array, *, power: float) -> Array:
    """`sum(abs(x[i] - points[:, j]) ** power)` at `[i, j]`."""
    if x.shape[1] != len(points):
        (features,) = np.broadcast_shapes(x.shape[1:], points.shape[:1])
        x = xp.broadcast_to(x, (len(x), features))
        points = xp.broadcast_to(points, (features, points.shape[1]))
    x, points = xp.ascontiguousarray(x), xp.ascontiguousarray(points)
    return xp.kernels.distances.distances(xp, x, points, power)
