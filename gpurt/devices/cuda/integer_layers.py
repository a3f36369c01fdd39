"""Dense layers and convolutions of 8-bit integers on the GPU, each in one kernel or two."""

from __future__ import annotations

import functools
from struct import pack

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import filters, images, products
from gpurt.devices.cuda.support.launch import c_type
from gpurt.devices.cuda.support.strides import address_of
from gpurt.devices.cuda.support.tilings import Multiplier
from gpurt.devices.integers import IntegerLayer, Run
from gpurt.windows import Window


def prepare(xp: Namespace, layer: IntegerLayer) -> Run:
    groups, _, channels, taps = layer.weights.shape
    # Signed weights whose zero point is the middle code need no correction by the sums of rows.
    shift = 128 if layer.weights.dtype == np.uint8 else 0
    weights = (layer.weights.view(np.uint8) ^ np.uint8(shift)).view(np.int8)
    zero_points = (layer.zero_points - shift).astype(np.int32)
    sums = weights.sum((2, 3), np.int64).ravel() - zero_points.astype(np.int64) * channels * taps
    vectors = zero_points, sums.astype(np.int32), layer.integer_bias, layer.scales, layer.bias
    on_device = [xp.upload(vector) for vector in vectors]
    settings, sums_rows = _settings(layer), bool(zero_points.any())
    count, dtype = layer.filters, np.dtype(layer.dtype)

    def epilogue(y: Array, x: Array, scale: Array, zero_point: Array) -> tuple[str, np.ndarray]:
        addresses = map(address_of, (y, scale, zero_point, *on_device))
        return _epilogue_type(x.dtype, dtype), images.by_value(pack("8Q", *addresses) + settings)

    def multiply(x: Array, scale: Array, zero_point: Array, window: Window | None) -> Array:
        if window is None:
            y = cupy.ndarray((*x.shape[:-1], count), dtype)
        else:
            y = images.empty((len(x), count, *window.output), dtype)
        multiplier = _multiplier(x.dtype, sums_rows)
        filters.multiply(x, w, window, multiplier, epilogue(y, x, scale, zero_point))
        return y

    def depthwise(x: Array, scale: Array, zero_point: Array, window: Window | None) -> Array:
        assert window
        sweep = images.sweep(images.form(x), window, count // groups)
        y = images.empty((len(x), count, *window.output), dtype, sweep.channels_last)
        filters.depthwise(x, w, sweep, y.size, epilogue(y, x, scale, zero_point))
        return y

    if groups > 1 and channels == 1:
        w = xp.upload(weights.reshape(count, taps).T - zero_points.astype(np.int16))
        return depthwise
    w = xp.upload(_packed(weights))
    return multiply


def _packed(weights: np.ndarray) -> np.ndarray:
    groups, count, channels, taps = weights.shape
    lines = np.zeros((groups, count, products.padded(channels * taps)), np.int8)
    lines[..., : channels * taps] = weights.swapaxes(2, 3).reshape(groups, count, -1)
    return lines


def _settings(layer: IntegerLayer) -> bytes:
    """What follows the addresses in an `IntegerEpilogue`."""
    slope, low, high, gelu = layer.activation
    if np.dtype(layer.dtype).itemsize == 1:
        low, high = int(layer.low) - int(layer.zero), int(layer.high) - int(layer.zero)
    return pack("3f2i0q", slope, low, high, gelu, layer.zero)


@functools.cache
def _epilogue_type(x: np.dtype, y: np.dtype) -> str:
    return f"IntegerEpilogue<{c_type(x)}, {c_type(y)}"


@functools.cache
def _multiplier(x: np.dtype, sums_rows: bool) -> Multiplier:
    return products.on_tensor_cores(c_type(x), "i8", 1, sums_rows)
