"""Filter one axis of an array on the GPU."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cuda.launch import c_type, launch_flat


def along_axis(xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    """`y[a, i, b] = sum(weights[i] * x[a, indices[i], b])`, from tables on the host.

    A tap of weight zero is skipped, so that an infinity does not spread to its neighbours.
    """
    outer, length, inner = x.shape
    y = xp.empty((outer, len(indices), inner), x.dtype)
    inputs = cupy.ascontiguousarray(x), xp.upload(indices), xp.upload(weights)
    sizes = map(np.int64, (length, inner, *indices.shape))
    launch_flat("resampling.cu", f"along_axis<{c_type(x.dtype)}>", y.size, *inputs, *sizes, y)
    return y
