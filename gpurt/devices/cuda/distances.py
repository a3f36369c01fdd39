"""Distances from each row of one matrix to each column of another."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat

_ROWS = 4  # as in distances.cu


def distances(xp: Namespace, x: Array, points: Array, power: float) -> Array:
    rows, (features, count) = len(x), points.shape
    result = xp.empty((rows, count), x.dtype)
    name = f"distances<{c_type(x.dtype)}, {int(power) if power in (1, 2) else 0}>"
    sizes = map(np.int64, (rows, features, count))
    arguments = x, points, *sizes, x.dtype.type(power), result
    launch_flat("distances.cu", name, -(-rows // _ROWS) * count, *arguments)
    return result
