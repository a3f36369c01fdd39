"""Apply updates to the rows of a matrix, in order."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.reduce import REDUCERS
from gpurt.devices.cuda.support.launch import c_bits, c_type, launch_flat
from gpurt.devices.cuda.top_k import top_k

_COMPLEX = {"complex64": "float2", "complex128": "double2"}


def scatter(xp: Namespace, rows: Array, targets: Array, updates: Array, how: str) -> Array:
    result, targets = rows.copy(), xp.ascontiguousarray(targets)
    matrices = xp.ascontiguousarray(updates), np.int64(rows.shape[1]), result
    if how == "none":
        owners = xp.zeros(len(rows), np.uint64)
        launch_flat("scatter.cu", "claim", len(targets), targets, owners)
        name = f"replace<{c_bits(rows.dtype)}>"
        launch_flat("scatter.cu", name, updates.size, targets, owners, *matrices)
    else:
        targets, order = top_k(xp, targets[None], len(targets), largest=False)
        name = f"combine<{REDUCERS[how]}, {_COMPLEX.get(rows.dtype.name) or c_type(rows.dtype)}>"
        launch_flat("scatter.cu", name, updates.size, targets, order, *matrices)
    return result
