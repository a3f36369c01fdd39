"""Normalisation of rows in one loop, with the additions before it and the scaling after it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support import claims
from gpurt.devices.cpu.support.jit import flat, inner, jit
from gpurt.devices.normalization import Normalization, Normalized

# Counts of elements.
_PIECE = 1 << 11  # it stays in the first-level cache from the first pass to the last
_PER_THREAD = 1 << 15


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    dtype = np.promote_types(x.dtype, np.float32)
    given = (flat(array, dtype) for array in (x, how.bias, how.residual, how.scale, how.shift))
    rules = float(how.epsilon), bool(how.centered), int(how.span), int(how.groups)
    y, statistics = np.empty(x.shape, dtype), np.full((2, len(x)), np.nan, dtype)
    sums = np.empty(x.shape if how.keep_sums else (0, 0), dtype)
    if x.size:
        work = partial(_work, *given, *rules, sums, y, statistics, claims.new())
        threads.share(work, min(xp.threads, x.size // _PER_THREAD))
    kept = sums.astype(x.dtype, copy=False) if how.keep_sums else None
    return Normalized(y.astype(x.dtype, copy=False), kept, *statistics)


@jit
def _work(
    x: Array,
    bias: Array,
    residual: Array,
    scale: Array,
    shift: Array,
    epsilon: float,
    centered: bool,
    span: int,
    groups: int,
    sums: Array,
    y: Array,
    statistics: Array,
    counters: Array,
    wait: bool,
) -> bool:
    """Claim pieces, each a few rows, until none is left."""
    rows, step = len(y), max(_PIECE // y.shape[1], 1)
    first = claims.take(counters) * step
    while first < rows:
        last = min(first + step, rows)
        _add(first, last, x, bias, residual, y)
        if len(sums):
            _copy(first, last, y, sums)
        _standardize(first, last, epsilon, centered, y, statistics)
        _rescale(first, last, y, scale, shift, span, groups)
        claims.finish(counters)
        first = claims.take(counters) * step
    return wait and claims.wait_briefly(counters, -(-rows // step))


# These index whole arrays: a slice would have the threads fight over its reference count.


@inner
def _add(first: int, last: int, x: Array, bias: Array, residual: Array, out: Array) -> None:
    length: Any = uint64(out.shape[1])
    for r in range(uint64(first), uint64(last)):
        for i in range(length):
            value = x[r * length + i]
            value = value + bias[i] if len(bias) else value
            out[r, i] = value + residual[r * length + i] if len(residual) else value


@inner
def _copy(first: int, last: int, y: Array, out: Array) -> None:
    for r in range(uint64(first), uint64(last)):
        for i in range(y.shape[1]):
            out[r, i] = y[r, i]


@jit(fastmath={"reassoc"})
def _total(y: Array, r: int) -> float:
    total = 0.0
    for i in range(y.shape[1]):
        total += y[r, i]
    return total


@jit(fastmath={"reassoc"})
def _total_of_squares(y: Array, r: int) -> float:
    total = 0.0
    for i in range(y.shape[1]):
        total += np.float64(y[r, i]) ** 2
    return total


@inner
def _standardize(
    first: int, last: int, epsilon: float, centered: bool, y: Array, statistics: Array
) -> None:
    """Two passes, because the mean of squares less the squared mean cancels badly."""
    length, rounded = y.shape[1], y.dtype.type
    for r in range(uint64(first), uint64(last)):
        mean = rounded(_total(y, r) / length if centered else 0.0)
        for i in range(length):
            y[r, i] -= mean
        inverse = rounded(1 / np.sqrt(_total_of_squares(y, r) / length + epsilon))
        for i in range(length):
            y[r, i] *= inverse
        statistics[0, r], statistics[1, r] = mean, inverse


@inner
def _rescale(
    first: int, last: int, y: Array, scale: Array, shift: Array, span: int, groups: int
) -> None:
    channels, width = uint64(y.shape[1] // span), uint64(span)
    for r in range(uint64(first), uint64(last)):
        start = r % uint64(groups) * channels
        if span == 1:
            for i in range(channels):
                value = y[r, i] * scale[start + i] if len(scale) else y[r, i]
                y[r, i] = value + shift[start + i] if len(shift) else value
            continue
        for channel in range(channels):
            factor = scale[start + channel] if len(scale) else y.dtype.type(1)
            term = shift[start + channel] if len(shift) else y.dtype.type(-0.0)
            for i in range(channel * width, channel * width + width):
                y[r, i] = y[r, i] * factor + term
