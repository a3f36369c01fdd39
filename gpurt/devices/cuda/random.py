"""Random numbers that depend on a key alone, and are the same on both devices."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import launch_flat


def uniform(xp: Namespace, shape: tuple[int, ...], key: tuple[int, int]) -> Array:
    y = cupy.empty(shape, np.float64)
    blocks = -(-y.size // 4)
    launch_flat("random.cu", "philox_uniform", blocks, y, np.int64(y.size), *map(np.uint64, key))
    return y
