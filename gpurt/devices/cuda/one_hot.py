"""OneHot's fill and scatter on the GPU."""

from __future__ import annotations

import math

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_bits, c_type, launch_flat

_FILE = "one_hot.cu"


def scatter(
    xp: Namespace, indices: Array, depth: int, axis: int, values: Array, lowest: int
) -> Array:
    out = cupy.empty((*indices.shape[:axis], depth, *indices.shape[axis:]), values.dtype)
    bits, inner = c_bits(values.dtype), math.prod(indices.shape[axis:])
    launch_flat(_FILE, f"fill<{bits}>", -(-out.nbytes // 16), np.int64(out.size), values[:1], out)
    name, sizes = f"scatter<{c_type(indices.dtype)}, {bits}>", map(np.int64, (lowest, depth, inner))
    launch_flat(_FILE, name, indices.size, cupy.ascontiguousarray(indices), *sizes, values[1:], out)
    return out
