"""Pooling on the CPU: each tap sweeps over a plane of outputs, so nothing is unfolded."""

from __future__ import annotations

import functools

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import Sweep, over_planes, sweep_of
from gpurt.windows import Window


def maximum(
    xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
) -> tuple[Array, Array | None]:
    wide = _widened(x)
    y = np.full((*x.shape[:2], *window.output), lowest, wide.dtype)
    indices = np.full(y.shape if with_indices else 0, -1, np.int64)
    arguments = flat(wide), sweep_of(window), y.reshape(-1), indices.reshape(-1)
    over_planes(xp, _planes(y), window.positions * window.taps, _max, *arguments)
    return y.astype(x.dtype, copy=False), indices if with_indices else None


def average(xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array:
    y = _sums(xp, _widened(x), window)
    y /= _counts(window, count_padding).astype(y.dtype)
    return y.astype(x.dtype, copy=False)


def norm(xp: Namespace, x: Array, window: Window, p: float) -> Array:
    return (_sums(xp, np.abs(_widened(x)) ** p, window) ** (1 / p)).astype(x.dtype, copy=False)


def _widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _planes(y: Array) -> int:
    return y.shape[0] * y.shape[1] if y.size else 0


def _sums(xp: Namespace, x: Array, window: Window) -> Array:
    y = np.zeros((*x.shape[:2], *window.output), x.dtype)
    arguments = flat(x), sweep_of(window), y.reshape(-1)
    over_planes(xp, _planes(y), window.positions * window.taps, _sum, *arguments)
    return y


def _counts(window: Window, count_padding: bool) -> Array:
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
    return functools.reduce(np.multiply.outer, counts)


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
                        if len(at) and (wins or at[out] < 0):
                            at[out] = source + i * stride


@jit
def _sum(first_plane: int, end_plane: int, x: Array, sweep: Sweep, y: Array) -> None:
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
                        y[uint64(to + i)] += x[uint64(source + i * stride)]
