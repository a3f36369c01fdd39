"""Depthwise convolution of floats and of 8-bit integers. Its results are channels-last."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, orders
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, where
from gpurt.devices.cpu.support.emit.window_loop import Geometry, Sliding, Tile, slide, sweep
from gpurt.devices.epilogue import Epilogue
from gpurt.devices.integers import IntegerLayer, Run
from gpurt.windows import Window


def convolve(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    bias, residual, activation = epilogue
    sliding = _slide(xp, x, w.shape[1], window, tape.fixed(np.zeros((), x.dtype)), x.itemsize)
    by_tap = layouts.contiguous(xp, w.transpose(2, 0, 1))
    weights = sliding.by_channel(xp, by_tap.reshape(len(by_tap), -1))
    bias = None if bias is None else sliding.by_channel(xp, bias)
    residual = None if residual is None else layouts.contiguous(xp, orders.to_last(residual))
    y = tape.empty((len(x), *window.output, len(w) * w.shape[1]), x.dtype)
    sliding.launch(xp, _floats, weights, bias, residual, tuple(map(float, activation[:3])), y)
    return orders.from_last(y)


def prepare_integers(xp: Namespace, layer: IntegerLayer) -> Run:
    """For a layer with one channel to a group."""
    codes = layer.weights.reshape(layer.filters, -1).T
    weights = tape.fixed(np.ascontiguousarray(codes - layer.zero_points, np.int16))
    vectors = weights.sum(0, np.int32), layer.integer_bias, layer.scales, layer.bias
    tables = weights, *(tape.fixed(vector.copy()) for vector in vectors)
    is_real = layer.dtype == np.float32
    limits = layer.activation[:3] if is_real else (layer.zero, layer.low, layer.high)
    rules, gelu = tuple(map(float, limits)), is_real and layer.activation.gelu

    def run(x: Array, scale: Array, zero_point: Array, window: Window | None) -> Array:
        assert window is not None
        scale, zero_point = np.asarray(scale), np.asarray(zero_point)
        y = tape.empty((len(x), *window.output, layer.filters), layer.dtype)
        if y.size:
            sliding = _slide(xp, x, layer.weights.shape[1], window, zero_point, 4)
            given = tuple(sliding.by_channel(xp, table) for table in tables)
            sliding.launch(xp, _integers, given, scale, zero_point, rules, y, gelu=gelu)
        return orders.from_last(y)

    return run


def _slide(
    xp: Namespace, x: Array, multiplier: int, window: Window, padding: Array, itemsize: int
) -> Sliding:
    """Each filter gets a copy of its channel."""
    *outer, channels = (x := orders.to_last(x)).shape
    x = layouts.contiguous(xp, x[..., None], (*x.shape, multiplier))
    return slide(xp, x.reshape(*outer, channels * multiplier), window, padding, itemsize)


def _activated(x: Value, rules: tuple[Value, ...]) -> Value:
    slope, low, high = (number.astype(x.dtype) for number in rules)
    return _within(where(x < 0, x * slope, x), low, high)


def _within(x: Value, low: Value, high: Value) -> Value:
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _floats(
    code: Code,
    first: Value,
    end: Value,
    x: Pointer,
    geometry: Geometry,
    weights: Pointer,
    bias: Pointer | None,
    residual: Pointer | None,
    activation: tuple[Value, ...],
    y: Pointer,
    *,
    tile: Tile,
) -> None:
    lanes, zero = tile.lanes, code.full(1, 0, x.dtype)

    def start(channel: Value) -> Value:
        return (bias + channel).load(lanes) if bias else zero

    def step(total: Value, pixel: Value, place: Value) -> Value:
        return total + pixel * (weights + place).load(lanes)

    def finish(total: Value, _: Value, place: Value) -> None:
        total = total + (residual + place).load(lanes) if residual else total
        (y + place).store(_activated(total, activation))

    sweep(code, (first, end), x, geometry, tile, zero, start, step, finish)
    code.contract()


def _integers(
    code: Code,
    first: Value,
    end: Value,
    x: Pointer,
    geometry: Geometry,
    tables: tuple[Pointer, ...],
    scale: Pointer,
    zero_point: Pointer,
    rules: tuple[Value, ...],
    y: Pointer,
    *,
    tile: Tile,
    gelu: bool,
) -> None:
    """The zero point is taken out of each sum as a whole, so the padding must hold it too."""
    weights, weight_sums, integer_bias, scales, bias = tables
    padding, factor = zero_point[0].astype(x.dtype), scale[0].astype(np.float32)

    def at(table: Pointer, place: Value) -> Any:
        return (table + place).load(tile.lanes)

    def start(channel: Value) -> Value:
        return at(integer_bias, channel) - at(weight_sums, channel) * padding.astype(np.int32)

    def step(total: Value, pixel: Value, place: Value) -> Value:
        return total + pixel.astype(np.int32) * at(weights, place).astype(np.int32)

    def finish(total: Value, channel: Value, place: Value) -> None:
        real = total.astype(np.float32) * (factor * at(scales, channel))
        if y.dtype == np.float32:
            real += at(bias, channel)
            total = call("gelu", real) if gelu else _activated(real, rules)
        elif y.dtype != np.int32:
            zero, low, high = (number.astype(np.float32) for number in rules)
            total = _within(call("rint", real) + zero, low, high).astype(y.dtype)
        (y + place).store(total)

    sweep(code, (first, end), x, geometry, tile, padding, start, step, finish)
