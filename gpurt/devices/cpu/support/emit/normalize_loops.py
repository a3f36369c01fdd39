"""Loops that normalise the rows of a matrix, for either way in which it may lie.

The mean comes first, because the mean of squares less the squared mean cancels badly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, minimum, where


def _square(deviation: Value) -> Value:
    return (wide := deviation.astype(np.float64)) * wide


def along_rows(
    code: Code,
    first: Value,
    end: Value,
    given: tuple[Any, ...],
    sizes: tuple[Value, ...],
    results: tuple[Any, ...],
    *,
    centered: bool,
    by_column: bool,
    lanes: int,
) -> None:
    (x, bias, residual, scale, shift), (length, span, groups, epsilon) = given, sizes
    (y, sums, means, inverses), channels = results, divmod(length, span)[0]

    def element(row: Value, i: Value, mask: Value | None) -> Value:
        value = (x + (row * length + i)).load(lanes, mask)
        value = value + (bias + i).load(lanes, mask) if bias else value
        return value + (residual + (row * length + i)).load(lanes, mask) if residual else value

    def average(row: Value, term: Callable[[Value], Value]) -> Value:
        total = code.variable(lanes, 0, np.float64)
        for i, mask in code.vectors(length, lanes):
            terms = term(element(row, i, mask))
            total.value += where(mask, terms, 0) if mask else terms
        return total.value.fold(Value.__add__) / length.astype(np.float64)

    def write(row: Value, mean: Value, inverse: Value, start: Value, channel: Value) -> None:
        def factor(table: Pointer) -> Value:
            return (table + (channel + i)).load(lanes, mask) if by_column else table[channel]

        for i, mask in code.vectors(length if by_column else span, lanes):
            value, place = element(row, start + i, mask), row * length + start + i
            if sums:
                (sums + place).store(value, mask)
            value = (value - mean) * inverse
            value = value * factor(scale) if scale else value
            (y + place).store(value + factor(shift) if shift else value, mask)

    def normalize_row(row: Value) -> None:
        mean = code.full(1, 0, x.dtype)
        if centered:
            mean = average(row, lambda value: value.astype(np.float64)).astype(x.dtype)
        variance = average(row, lambda value: _square(value - mean))
        inverse = (1 / call("sqrt", variance + epsilon)).astype(x.dtype)
        (means + row).store(mean)
        (inverses + row).store(inverse)
        first_channel = divmod(row, groups)[1] * channels
        for channel in [code.full(1, 0)] if by_column else code.range(0, channels):
            write(row, mean, inverse, channel * span, first_channel + channel)

    for row in code.range(first, end):
        normalize_row(row)


def across_rows(
    code: Code,
    first: Value,
    end: Value,
    given: tuple[Any, ...],
    sizes: tuple[Value, ...],
    results: tuple[Pointer, ...],
    *,
    centered: bool,
    by_column: bool,
    lanes: int,
) -> None:
    """For a transposed matrix, with a row in each lane. The last piece steps back to be whole."""
    (x, scale, shift), (rows, length, epsilon), (y, means, inverses) = given, sizes, results

    def average(term: Callable[[Value], Value], center: Value) -> Value:
        total = code.variable(lanes, 0, np.float64)
        for i in code.range(0, length):
            total.value += term((x + (i * rows + row)).load(lanes) - center)
        return total.value / length.astype(np.float64)

    def factor(table: Pointer) -> Value:
        return table[i] if by_column else (table + row).load(lanes)

    for band in code.range(first, end):
        row, mean = minimum(band * lanes, rows - lanes), code.full(lanes, 0, x.dtype)
        if centered:
            mean = average(lambda value: value.astype(np.float64), mean).astype(x.dtype)
        variance = average(_square, mean)
        inverse = (1 / call("sqrt", variance + epsilon)).astype(x.dtype)
        (means + row).store(mean)
        (inverses + row).store(inverse)
        for i in code.range(0, length):
            value = ((x + (i * rows + row)).load(lanes) - mean) * inverse
            value = value * factor(scale) if scale else value
            (y + (i * rows + row)).store(value + factor(shift) if shift else value)
