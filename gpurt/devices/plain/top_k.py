"""The best k of each row, by a stable sort."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def top_k(xp: Namespace, x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    if largest:  # read backwards twice, so that ties keep their order
        order = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
    else:
        order = np.argsort(x, kind="stable")
    indices = np.ascontiguousarray(order[:, :k], np.int64)
    return np.take_along_axis(x, indices, axis=1), indices
