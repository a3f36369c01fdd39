"""A linear model over numbers and category codes, on the GPU."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat


def gather_scores(xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array) -> Array:
    out = cupy.empty((len(x), weights.shape[1]), np.float64)
    source = (cupy.ascontiguousarray(x), np.int32(x.shape[1]), np.int32(numbers))
    name = f"gather_scores<{c_type(x.dtype)}>"
    launch_flat("linear.cu", name, out.size, *source, offsets, weights, np.int32(out.shape[1]), out)
    return out
