"""Linear models over numbers and category codes, and in the leaves of trees, on the GPU."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import WARP, c_type, launch_flat
from gpurt.ml.linear_leaves import LinearLeaves


def gather_scores(xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array) -> Array:
    out = cupy.empty((len(x), weights.shape[1]), np.float64)
    source = (cupy.ascontiguousarray(x), np.int32(x.shape[1]), np.int32(numbers))
    name = f"gather_scores<{c_type(x.dtype)}>"
    launch_flat("linear.cu", name, out.size, *source, offsets, weights, np.int32(out.shape[1]), out)
    return out


def leaf_scores(
    xp: Namespace, x: Array, leaves: Array, models: LinearLeaves, targets: int
) -> Array:
    out = cupy.empty((len(x), targets), np.float64)
    source = (cupy.ascontiguousarray(x), np.int64(x.shape[1]))
    found = (cupy.ascontiguousarray(leaves), np.int64(leaves.shape[1]))
    name = f"leaf_scores<{c_type(x.dtype)}>"
    launch_flat(
        "linear.cu", name, out.size * WARP, *source, *found, *models, np.int64(targets), out
    )
    return out
