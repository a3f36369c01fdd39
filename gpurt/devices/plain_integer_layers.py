"""Integer layers by way of the other kernels, in a type wide enough to keep every sum exact."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace, formula
from gpurt.devices.epilogue import Epilogue, finish
from gpurt.devices.formula import Term
from gpurt.devices.integers import IntegerLayer, Run
from gpurt.windows import Window

_FLOAT32_DEPTH = 2**24 // 255**2  # how many products of two 8-bit differences float32 can sum


def prepare(xp: Namespace, layer: IntegerLayer) -> Run:
    groups, filters, channels, taps = layer.weights.shape
    centered = layer.weights.astype(np.int16).reshape(layer.filters, -1)
    centered -= layer.zero_points[:, None].astype(np.int16)
    w, *vectors = map(xp.upload, (centered, layer.integer_bias, layer.scales, layer.bias))
    exact = np.float32 if channels * taps <= _FLOAT32_DEPTH else np.float64

    def run(x: Array, scale: Array, zero_point: Array, window: Window | None) -> Array:
        x = x.astype(np.int16) - zero_point
        if window is None:
            sums = xp.kernels.gemm.matmul(xp, x, w.T, np.int32)
        else:
            kernels = xp.kernels.convolution
            convolve = kernels.depthwise if groups > 1 and channels == 1 else kernels.dense
            bank = w.astype(exact).reshape(groups, filters, -1)
            sums = convolve(xp, x.astype(exact), bank, window, Epilogue())
            sums = sums.astype(np.int64).astype(np.int32)
        shape = (-1, *[1] * len(window.image if window else ()))
        integer_bias, scales, bias = (vector.reshape(shape) for vector in vectors)
        sums = sums + integer_bias
        if layer.dtype == np.int32:
            return sums
        real = sums.astype(np.float32) * (scale * scales)
        if layer.dtype == np.float32:
            return finish(xp, real, bias, layer.activation)
        bounds = {"zero": layer.zero, "low": layer.low, "high": layer.high}
        return formula.evaluate(xp, _coded, real, dtype=layer.dtype, **bounds)

    return run


def _coded(real: Term, *, dtype: np.dtype, zero: int, low: int, high: int) -> Term:
    return formula.clamp(formula.rint(real) + zero, low, high).astype(dtype)
