"""Apply packed filters to rows or images. Layers of floats and of integers share all of this."""

from __future__ import annotations

import functools
import math

import cupy
import numpy as np

from gpurt.devices.cuda.support import images, products, tilings
from gpurt.devices.cuda.support.images import Form, Sweep, by_value, divisor
from gpurt.devices.cuda.support.launch import c_type, launch_spread
from gpurt.devices.cuda.support.products import Operand, Product
from gpurt.devices.cuda.support.tilings import Card, Multiplier
from gpurt.windows import Window

_FEW_CHANNELS = 8  # fewer are gathered from wherever they lie; more are brought together first


def readable(x: cupy.ndarray) -> cupy.ndarray:
    """Images whose patches can be gathered at a fair speed."""
    scattered = x.strides[1] != x.itemsize and x.shape[1] >= _FEW_CHANNELS
    return images.dense(x) if scattered else x


def multiply(
    x: cupy.ndarray,
    w: cupy.ndarray,
    window: Window | None,
    multiplier: Multiplier,
    epilogue: tuple[str, np.ndarray],
) -> None:
    """Give the epilogue, a type and its struct, the sums for images or for rows [..., channels].

    `w` is contiguous: [groups, filters of a group, terms by tap and channel, and any zeros].
    """
    x = cupy.ascontiguousarray(x) if window is None else readable(x)
    forms = images.form(x), images.form(w)
    product = _product(tilings.card(), *forms, window, multiplier, epilogue[0])
    product(x, w, epilogue[1])


def depthwise(
    x: cupy.ndarray, w: cupy.ndarray, sweep: Sweep, size: int, epilogue: tuple[str, np.ndarray]
) -> None:
    """The same for `size` results, of weights [taps, filters] in a new array's layout."""
    types = f"{c_type(x.dtype)}, {c_type(w.dtype)}, {sweep.type}"
    name = f"depthwise<{types}, {epilogue[0]}, {min(sweep.width, 4)}>>"
    multiplier = by_value(divisor(w.shape[1] // x.shape[1]))
    arguments = sweep.struct, multiplier, x, w, epilogue[1]
    launch_spread("convolution.cu", name, size // sweep.width, *arguments)


@functools.lru_cache(4096)
def _product(
    gpu: Card, x: Form, w: Form, window: Window | None, multiplier: Multiplier, epilogue: str
) -> Product:
    groups, filters, length = w.shape
    line = length * x.dtype.itemsize
    weights = products.matrix(filters, line, line, filters * line, w.alignment)
    return Product(gpu, multiplier, (_left(x, window, groups), weights), groups, epilogue)


def _left(x: Form, window: Window | None, groups: int) -> Operand:
    if window is None:
        line = x.shape[-1] * x.dtype.itemsize
        return products.matrix(math.prod(x.shape[:-1]), line, line, 0, x.alignment)
    if not (window.is_pointwise and _is_matrix(x)):
        return products.patches(x, window, groups)
    line = x.shape[1] * x.dtype.itemsize
    rows, depth = x.shape[0] * window.positions, line // groups
    return products.matrix(rows, depth, line, depth, x.alignment)


def _is_matrix(x: Form) -> bool:
    """Whether the images are contiguous, with their channels last."""
    expected = x.dtype.itemsize
    for axis in (1, *range(len(x.shape) - 1, 1, -1), 0):
        if x.shape[axis] > 1 and x.strides[axis] != expected:
            return False
        expected *= x.shape[axis]
    return True
