"""Convolution as a sum of products, one for each tap."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.epilogue import Epilogue, finish
from gpurt.devices.plain.gemm import matmul
from gpurt.devices.plain.taps import taps_of
from gpurt.windows import Window

WORKSPACE_BYTES = 32 << 20


def working_dtype(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    groups, filters = w.shape[:2]
    y = np.zeros((len(x), groups * filters, *window.output), x.dtype)
    w = w.reshape(groups, filters, channels := x.shape[1] // groups, window.taps)
    for tap, outputs, pixels in taps_of(window) if x.size else ():
        seen = np.ascontiguousarray(x[pixels]).reshape(len(x), groups, channels, -1)
        products = w[..., tap] * seen if channels == 1 else matmul(xp, w[..., tap], seen)
        y[outputs] += products.reshape(y[outputs].shape)
    if epilogue.bias is not None:
        y += epilogue.bias.reshape(-1, *[1] * len(window.output))
    return finish(xp, y, epilogue.residual, epilogue.activation)


depthwise = dense


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    images = out.reshape(len(out), *window.image)
    columns = columns.reshape(len(out), window.taps, *window.output)
    for tap, outputs, pixels in taps_of(window):
        images[pixels] += columns[:, tap][outputs]
