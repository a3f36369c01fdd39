"""Weighted sums of an array's elements on the GPU: along one axis, or at scattered points."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat


def along_axis(xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    outer, length, inner = x.shape
    y = xp.empty((outer, len(indices), inner), x.dtype)
    inputs = xp.ascontiguousarray(x), xp.upload(indices), xp.upload(weights)
    sizes = map(np.int64, (length, inner, *indices.shape))
    launch_flat("resampling.cu", f"along_axis<{c_type(x.dtype)}>", y.size, *inputs, *sizes, y)
    return y


def at_points(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    (_, images, points), (_, channels, pixels) = indices.shape, x.shape
    y = xp.empty((images, channels, points), x.dtype)
    inputs = map(xp.ascontiguousarray, (x, indices, weights))
    sizes = map(np.int64, (channels, pixels, *indices.shape))
    launch_flat("resampling.cu", f"at_points<{c_type(x.dtype)}>", y.size, *inputs, *sizes, y)
    return y
