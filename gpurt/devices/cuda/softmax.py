"""Softmax in one kernel."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type
from gpurt.devices.cuda.support.rows import launch_rows


def softmax(xp: Namespace, x: Array, log: bool = False) -> Array:
    outer, length, inner = x.shape
    y = cupy.empty(x.shape, x.dtype)
    name = f"softmax<{c_type(x.dtype)}, {str(log).lower()}>"
    arguments = np.int64(inner), cupy.ascontiguousarray(x), y
    launch_rows("softmax.cu", name, outer * inner, length, *arguments, interleaved=inner > 1)
    return y
