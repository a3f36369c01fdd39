"""Integer layers as float ones, in a type that keeps every sum exact. Nothing is packed."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.epilogue import Epilogue, finish
from gpurt.devices.integers import IntegerLayer, Run
from gpurt.devices.plain.convolution import dense
from gpurt.devices.plain.gemm import matmul
from gpurt.windows import Window


def prepare(xp: Namespace, layer: IntegerLayer) -> Run:
    return partial(_run, xp, layer)


def _run(
    xp: Namespace, layer: IntegerLayer, x: Array, scale: Array, zero: Array, window: Window | None
) -> Array:
    groups, filters, channels, taps = layer.weights.shape
    exact: Any = np.float32 if channels * taps * 255**2 <= 2**24 else np.float64
    x, w = x.astype(exact) - zero, layer.weights.astype(exact).reshape(groups, filters, -1)
    w -= layer.zero_points.astype(exact).reshape(groups, filters, 1)
    if window is None:
        return _finished(xp, layer, matmul(xp, x, w[0].T), scale)
    sums = np.moveaxis(dense(xp, x, w, window, Epilogue()), 1, -1)
    return np.moveaxis(_finished(xp, layer, sums, scale), -1, 1)


def _finished(xp: Namespace, layer: IntegerLayer, sums: Array, scale: Array) -> Array:
    sums = sums.astype(np.int64).astype(np.int32) + layer.integer_bias
    if layer.dtype == np.int32:
        return sums
    real = sums.astype(np.float32) * (scale * layer.scales)
    if layer.dtype == np.float32:
        return finish(xp, real, layer.bias, layer.activation)
    codes = (np.rint(real) + layer.zero).clip(layer.low, layer.high)
    return xp.kernels.elementwise.astype(xp, codes, layer.dtype)
