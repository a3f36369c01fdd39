"""Normalisation of rows in one loop, with the additions before it and the scaling after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.kernel import launch
from gpurt.devices.cpu.support.emit.machine import lanes_for
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, where
from gpurt.devices.formula import astype
from gpurt.devices.normalization import Normalization, Normalized


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    dtype, (rows, length) = np.promote_types(x.dtype, np.float32), x.shape
    given = tuple(
        None if array is None else layouts.contiguous(xp, astype(xp, array, dtype))
        for array in (x, how.bias, how.residual, how.scale, how.shift)
    )
    y, sums = tape.empty(x.shape, dtype), tape.empty(x.shape, dtype) if how.keep_sums else None
    means, inverses = tape.empty((2, rows), dtype)
    sizes = length, int(how.span), int(how.groups), float(how.epsilon)
    launch(
        *(xp, _rows, rows, 100 + length, given, sizes, (y, sums, means, inverses)),
        centered=bool(how.centered),
        by_column=how.span == 1,
        lanes=lanes_for(dtype.itemsize, length),
    )
    kept = None if sums is None else astype(xp, sums, x.dtype)
    return Normalized(astype(xp, y, x.dtype), kept, means, inverses)


def _rows(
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
    """The mean comes first, because the mean of squares less the squared mean cancels badly."""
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
        def square(value: Value) -> Value:
            return (deviation := (value - mean).astype(np.float64)) * deviation

        mean = code.full(1, 0, x.dtype)
        if centered:
            mean = average(row, lambda value: value.astype(np.float64)).astype(x.dtype)
        inverse = (1 / call("sqrt", average(row, square) + epsilon)).astype(x.dtype)
        (means + row).store(mean)
        (inverses + row).store(inverse)
        first_channel = divmod(row, groups)[1] * channels
        for channel in [code.full(1, 0)] if by_column else code.range(0, channels):
            write(row, mean, inverse, channel * span, first_channel + channel)

    for row in code.range(first, end):
        normalize_row(row)
