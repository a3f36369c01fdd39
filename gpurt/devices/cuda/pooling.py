"""Pooling on the GPU, each kind in one kernel. A result has the layout of its input."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import images
from gpurt.devices.cuda.support.launch import c_type, launch_spread
from gpurt.windows import Window


def maximum(
    xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
) -> tuple[Array, Array | None]:
    indices = _result(x, window, np.int64) if with_indices else None
    kernel = f"max_pool<{int(with_indices)}, "
    return _pool(kernel, x, window, np.float32(lowest), indices), indices


def average(xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array:
    return _pool("average_pool<", x, window, np.bool_(count_padding))


def norm(xp: Namespace, x: Array, window: Window, p: float) -> Array:
    return _pool("lp_pool<", x, window, np.float32(p))


def _result(x: Array, window: Window, dtype: Any) -> Array:
    channels_last = images.sweep(images.form(x), window).channels_last
    return images.empty((*x.shape[:2], *window.output), dtype, channels_last)


def _pool(kernel: str, x: Array, window: Window, *options: Any) -> Array:
    """`kernel` is the start of a name, which the last two of its parameters complete."""
    sweep, y = images.sweep(images.form(x), window), _result(x, window, x.dtype)
    name = f"{kernel}{c_type(x.dtype)}, {sweep.type}>"
    launch_spread("pooling.cu", name, y.size // sweep.width, sweep.struct, x, y, *options)
    return y
