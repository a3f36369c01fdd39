"""Pooling on the GPU, each kind in one kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.arguments import window_struct
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.windows import Window


def maximum(
    xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
) -> tuple[Array, Array | None]:
    indices = xp.empty((*x.shape[:2], *window.output), np.int64) if with_indices else None
    return _pool(xp, "max_pool", x, window, np.float32(lowest), indices), indices


def average(xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array:
    return _pool(xp, "average_pool", x, window, np.bool_(count_padding))


def norm(xp: Namespace, x: Array, window: Window, p: float) -> Array:
    return _pool(xp, "lp_pool", x, window, np.float32(p))


def _pool(xp: Namespace, kernel: str, x: Array, window: Window, *options: Any) -> Array:
    y = xp.empty((*x.shape[:2], *window.output), x.dtype)
    name = f"{kernel}<{c_type(x.dtype)}, {len(window.image)}>"
    inputs = xp.ascontiguousarray(x), window_struct(window)
    launch_flat("pooling.cu", name, y.size, *inputs, y, *options)
    return y
