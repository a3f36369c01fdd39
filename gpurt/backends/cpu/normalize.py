"""Normalisation of rows in one loop, with the additions before it and the scaling after it."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cpu.jit import jit
from gpurt.backends.cpu.rows import for_blocks, packed, real
from gpurt.backends.normalization import Normalization, Normalized


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    (rows, length), dtype = x.shape, real(x.dtype)
    values, bias, residual, scale, shift = (
        packed(array, dtype) for array in (x, how.bias, how.residual, how.scale, how.shift)
    )
    y, statistics = np.empty(x.shape, dtype), np.full((2, rows), np.nan, dtype)
    sums = np.empty(x.shape, dtype) if how.keep_sums else y

    def task(block: slice) -> None:
        first, last, _ = block.indices(rows)
        _add(first, last, values, bias, residual, sums)
        _standardize(first, last, sums, float(how.epsilon), how.centered, y, statistics)
        _rescale(first, last, y, scale, shift, how.span, how.groups)

    if length:
        for_blocks(xp, rows, length, task)
    kept = sums.astype(x.dtype, copy=False) if how.keep_sums else None
    return Normalized(y.astype(x.dtype, copy=False), kept, *statistics)


@jit
def _add(first: int, last: int, x: Array, bias: Array, residual: Array, sums: Array) -> None:
    length = sums.shape[1]
    for r in range(first, last):
        row, given, extra = sums[r], x[r * length :], residual[r * length :]
        for i in range(length):
            row[i] = given[i]
        for i in range(len(bias)):
            row[i] += bias[i]
        for i in range(min(len(extra), length)):
            row[i] += extra[i]


@jit(fastmath={"reassoc"})
def _total(row: Array) -> float:
    total = 0.0
    for i in range(len(row)):
        total += row[i]
    return total


@jit(fastmath={"reassoc"})
def _total_of_squares(row: Array) -> float:
    total = 0.0
    for i in range(len(row)):
        total += np.float64(row[i]) ** 2
    return total


@jit
def _standardize(
    first: int, last: int, x: Array, epsilon: float, centered: bool, y: Array, statistics: Array
) -> None:
    """Two passes, because the mean of squares less the squared mean cancels badly."""
    length, rounded = y.shape[1], y.dtype.type
    for r in range(first, last):
        given, row = x[r], y[r]
        mean = rounded(_total(given) / length if centered else 0.0)
        for i in range(length):
            row[i] = given[i] - mean
        inverse = rounded(1 / np.sqrt(_total_of_squares(row) / length + epsilon))
        for i in range(length):
            row[i] *= inverse
        statistics[0, r], statistics[1, r] = mean, inverse


@jit
def _rescale(
    first: int, last: int, y: Array, scale: Array, shift: Array, span: int, groups: int
) -> None:
    channels = y.shape[1] // span
    for r in range(first, last):
        row, start = y[r], r % groups * channels
        factors, terms = scale[start : start + channels], shift[start : start + channels]
        if span == 1:
            for i in range(len(factors)):
                row[i] *= factors[i]
            for i in range(len(terms)):
                row[i] += terms[i]
            continue
        for channel in range(len(factors)):
            part, factor = row[channel * span : (channel + 1) * span], factors[channel]
            for i in range(span):
                part[i] *= factor
        for channel in range(len(terms)):
            part, term = row[channel * span : (channel + 1) * span], terms[channel]
            for i in range(span):
                part[i] += term
