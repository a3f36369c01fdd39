"""Pooling on the CPU. A result lies as its input does, channels-last or plane by plane."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace, formula, orders
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit import values
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value
from gpurt.devices.cpu.support.emit.window_loop import Geometry, Tile, slide, sweep
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import Sweep, over_planes, sweep_of
from gpurt.devices.formula import Term, astype
from gpurt.windows import Window


def maximum(
    xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
) -> tuple[Array, Array | None]:
    wide = _widened(xp, x)
    if not with_indices:
        return astype(xp, _pooled(xp, wide, window, "maximum", lowest), x.dtype), None
    shape = *x.shape[:2], *window.output
    y, indices = tape.empty(shape, wide.dtype), tape.empty(shape, np.int64)
    tape.run(functools.partial(_locate_maxima, xp, window, lowest), wide, y, indices)
    return astype(xp, y, x.dtype), indices


def average(xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array:
    totals = sums(xp, _widened(xp, x), window)
    counts = _counts(window, count_padding, totals.dtype)
    return astype(xp, formula.evaluate(xp, operator.truediv, totals, counts, spare=(0,)), x.dtype)


def norm(xp: Namespace, x: Array, window: Window, p: float) -> Array:
    totals = sums(xp, formula.evaluate(xp, _power, _widened(xp, x), p=p), window)
    return astype(xp, formula.evaluate(xp, _power, totals, p=1 / p), x.dtype)


def sums(xp: Namespace, x: Array, window: Window) -> Array:
    return _pooled(xp, x, window, "add", 0)


def _power(x: Term, p: float) -> Term:
    return formula.call("power", abs(x), p)


def _widened(xp: Namespace, x: Array) -> Array:
    return astype(xp, x, np.float32) if x.dtype == np.float16 else x


def _pooled(xp: Namespace, x: Array, window: Window, primitive: str, identity: float) -> Array:
    last, shape = orders.is_channels_last(x), (*x.shape[:2], *window.output)
    if 0 in shape:
        return tape.empty(shape, x.dtype)
    # A plane counts as an image of one channel, which fills vectors only if its stride is 1.
    by_plane = not last and (window.strides[-1] == 1 or x.shape[1] == 1)
    images = layouts.contiguous(xp, x if by_plane else orders.to_last(x))
    images = images.reshape(len(x) * x.shape[1], *window.image, 1) if by_plane else images
    y = tape.empty((len(images), *window.output, images.shape[-1]), x.dtype)
    padding = tape.fixed(np.array(identity, x.dtype))
    mostly_padding = window.taps > 2 * window.pixels
    sliding = slide(xp, images, window, padding, x.itemsize, clipped=mostly_padding)
    sliding.launch(xp, _pool, padding, y, how=primitive)
    if by_plane:
        return y.reshape(shape)
    return orders.from_last(y) if last else layouts.contiguous(xp, orders.from_last(y))


def _pool(
    code: Code,
    first: Value,
    end: Value,
    x: Pointer,
    geometry: Geometry,
    identity: Pointer,
    y: Pointer,
    *,
    tile: Tile,
    how: str,
) -> None:
    padding = identity[0]

    def step(total: Value, pixel: Value, _: Value) -> Value:
        return values.call(how, total, pixel)

    def finish(total: Value, _: Value, place: Value) -> None:
        (y + place).store(total)

    sweep(code, (first, end), x, geometry, tile, padding, lambda _: padding, step, finish)


@functools.lru_cache(64)
def _counts(window: Window, count_padding: bool, dtype: np.dtype) -> Array:
    """What each output's sum is divided by."""
    counts = []
    for axis, length in enumerate(window.image):
        before, after = window.before[axis], window.after[axis]
        corners = np.arange(window.output[axis]) * window.strides[axis] - before
        first, end = (
            np.clip(-((corners - edge) // window.dilations[axis]), 0, window.kernel[axis])
            for edge in ((-before, length + after) if count_padding else (0, length))
        )
        counts.append(np.maximum(end - first, 1))
    return tape.fixed(functools.reduce(np.multiply.outer, counts).astype(dtype))


def _locate_maxima(
    xp: Namespace, window: Window, lowest: Any, x: Array, y: Array, at: Array
) -> None:
    y[...], at[...] = lowest, -1
    arguments = flat(x), sweep_of(window), y.reshape(-1), at.reshape(-1)
    planes = len(y) * y.shape[1] if y.size else 0
    over_planes(xp, planes, window.positions * window.taps, _max, *arguments)


@jit
def _max(first_plane: int, end_plane: int, x: Array, sweep: Sweep, y: Array, at: Array) -> None:
    rows, spans, stride, width, pixels, positions = sweep
    for plane in range(first_plane, end_plane):
        for row in range(rows.shape[1]):
            to = plane * positions + row * width
            for row_tap in range(len(rows)):
                if rows[row_tap, row] < 0:
                    continue
                for tap in range(len(spans)):
                    source = plane * pixels + rows[row_tap, row] + spans[tap, 2]
                    for i in range(spans[tap, 0], spans[tap, 1]):
                        out = uint64(to + i)
                        value, best = x[uint64(source + i * stride)], y[out]
                        wins = (best == best) & (not value <= best)
                        y[out] = value if wins else best
                        if wins or at[out] < 0:
                            at[out] = source + i * stride
