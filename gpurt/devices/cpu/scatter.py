"""Apply updates to the rows of a matrix, in order."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.reduce import REDUCERS


def scatter(xp: Namespace, rows: Array, targets: Array, updates: Array, how: str) -> Array:
    result, width = rows.copy(), rows.shape[1]
    if how != "none":  # `at` is many times faster on one axis
        flat = targets if width == 1 else (targets[:, None] * width + np.arange(width)).ravel()
        REDUCERS[how].at(result.ravel(), flat, updates.ravel())
    elif width == 1:
        result.put(targets, updates)
    else:
        result[targets] = updates
    return result
