"""Apply updates to the rows of a matrix, in order."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Namespace
from gpurt.backends.cpu.reduce import REDUCERS


def scatter(
    xp: Namespace, rows: np.ndarray, targets: np.ndarray, updates: np.ndarray, how: str
) -> np.ndarray:
    """A copy in which row `targets[i]`, which must exist, has been combined with `updates[i]`.

    `how` is "add", "mul", "max", "min", or "none" to replace.
    """
    result, width = rows.copy(), rows.shape[1]
    if how != "none":  # `at` is many times faster on one axis
        flat = targets if width == 1 else (targets[:, None] * width + np.arange(width)).ravel()
        REDUCERS[how].at(result.ravel(), flat, updates.ravel())
    elif width == 1:
        result.put(targets, updates)
    else:
        result[targets] = updates
    return result
