"""Quantise a tensor over its own range, on the GPU."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, kernel, multiprocessors

_WAVES = 4  # blocks on each multiprocessor; every block reads the extremes of all the others


def over_range(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    source = cupy.ascontiguousarray(x)
    width = 1 if x.size % 4 or source.data.ptr % 16 else 4
    packs = np.int64(x.size // width)
    blocks = max(min(blocks_for(int(packs)), _WAVES * multiprocessors()), 1)
    extremes = cupy.empty(blocks, np.int64)
    results = cupy.empty(x.shape, np.uint8), cupy.empty((), np.float32), cupy.empty((), np.uint8)
    for name, outputs in ("extremes", ()), ("quantize", results):
        launch = kernel("quantize.cu", f"{name}<{width}>")
        launch((blocks,), (BLOCK,), (packs, source, extremes, *outputs))
    return results
