"""Random integer layers, and what they should give, in plain numpy."""

import math

import numpy as np

from gpurt.devices.epilogue import LINEAR
from gpurt.devices.integers import IntegerLayer

from models import graph, session


def random_codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def random_layer(rng, shape, weights, result, *, symmetric=False, activation=LINEAR):
    """`shape` is [groups, filters of a group, channels of a group, taps]."""
    filters, depth = shape[0] * shape[1], shape[2] * shape[3]
    codes = random_codes(rng, shape[::-1], weights).T
    zero_points = random_codes(rng, filters, weights).astype(np.int32) * (not symmetric)
    integer_bias = rng.integers(-5000, 5000, filters, np.int32)
    scales = (rng.uniform(0.5, 1, filters) / (8 * depth**0.5)).astype(np.float32)
    bias = rng.normal(size=filters).astype(np.float32)
    vectors = zero_points, integer_bias, scales, bias
    if np.dtype(result).itemsize > 1:
        return IntegerLayer(codes, *vectors, np.dtype(result), activation)
    low, high = np.iinfo(result).min, np.iinfo(result).max
    return IntegerLayer(codes, *vectors, np.dtype(result), LINEAR, low + 100, low + 9, high - 3)


def run_layer(device, layer, x, scale, zero_point, window=None, *, threads=1, view=lambda x: x):
    """`view` is applied to `x` on the device, to give it other strides."""
    nothing = graph("g (float x) => (float y) { y = Identity(x) }")
    with session(nothing, device, threads=threads)._engine.device() as xp:
        run = xp.kernels.integer_layers.prepare(xp, layer)
        parameters = np.array(scale, np.float32), np.array(zero_point, x.dtype)
        return xp.to_host(run(view(xp.upload(x)), *map(xp.upload, parameters), window))


def expected(layer, x, scale, zero_point, window=None):
    groups, filters, channels, taps = layer.weights.shape
    w = layer.weights.astype(np.int64) - layer.zero_points.reshape(groups, filters, 1, 1)
    x = x.astype(np.int64) - zero_point
    if window is None:
        return _finished(layer, x @ w.reshape(filters, channels).T, scale)
    columns = _unfolded(x, window).reshape(len(x), groups, channels, taps, window.positions)
    sums = np.einsum("ngctp,gfct->npgf", columns, w).reshape(len(x), *window.output, -1)
    return np.moveaxis(_finished(layer, sums, scale), -1, 1)


def _unfolded(x, window):
    padded = np.pad(x, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)])
    axes = window.dilations, window.strides, window.output
    spans = (
        [slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in zip(tap, *axes, strict=True)]
        for tap in np.ndindex(window.kernel)
    )
    return np.stack([padded[..., *span] for span in spans], 2)


def _finished(layer, sums, scale):
    sums = (sums + layer.integer_bias).astype(np.int32)
    if layer.dtype == np.int32:
        return sums
    real = sums.astype(np.float32) * (np.float32(scale) * layer.scales)
    if layer.dtype != np.float32:
        return np.clip(np.rint(real) + layer.zero, layer.low, layer.high).astype(layer.dtype)
    slope, low, high, gelu = layer.activation
    y = real + layer.bias
    if gelu:
        return (y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2).astype(np.float32)
    return np.clip(np.where(y < 0, y * np.float32(slope), y), low, high)
