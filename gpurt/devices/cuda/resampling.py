"""Weighted sums of an array's elements on the GPU: along one axis, or at scattered points."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat


def along_axis(xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    """`y[a, i, b] = sum(weights[i] * x[a, indices[i], b])`, from tables on the host.

    A tap of weight zero is skipped, so that an infinity does not spread to its neighbours.
    """
    outer, length, inner = x.shape
    y = xp.empty((outer, len(indices), inner), x.dtype)
    inputs = xp.ascontiguousarray(x), xp.upload(indices), xp.upload(weights)
    sizes = map(np.int64, (length, inner, *indices.shape))
    launch_flat("resampling.cu", f"along_axis<{c_type(x.dtype)}>", y.size, *inputs, *sizes, y)
    return y


def at_points(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    """`y[n, c, i] = sum(weights[:, n, i] * x[n, c, indices[:, n, i]])`, again without zero weights.

    The indices lie on the device, and within the axis.
    """
    (_, images, points), (_, channels, pixels) = indices.shape, x.shape
    y = xp.empty((images, channels, points), x.dtype)
    inputs = map(xp.ascontiguousarray, (x, indices, weights))
    sizes = map(np.int64, (channels, pixels, *indices.shape))
    launch_flat("resampling.cu", f"at_points<{c_type(x.dtype)}>", y.size, *inputs, *sizes, y)
    return y
