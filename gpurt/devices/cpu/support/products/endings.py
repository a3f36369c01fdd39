"""The last step of a product's tiles. A loop knows every activation, so one serves a network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices.cpu.support.emit.values import Value, call, equal, where
from gpurt.devices.cpu.support.products.tiles import Column
from gpurt.devices.epilogue import LINEAR, Activation

PLAIN, _CLAMPED, _GELU = range(3)
_ROUNDER = 3 << 22  # adding this leaves the nearest integer in the low bits


def numbers_of(activation: Activation) -> tuple[int, float, float, float]:
    slope, low, high, gelu = activation
    kind = _GELU if gelu else PLAIN if activation == LINEAR else _CLAMPED
    return kind, float(slope), float(low), float(high)


def store_activated(
    column: Column, total: Callable[[Value, Value], Value], numbers: tuple[Value, ...]
) -> None:
    """Store the activation of `total(sums, row)`."""
    slope, low, high = (x.astype(np.float32) for x in numbers[1:])

    def clamped(sums: Value, row: Value) -> Value:
        x = total(sums, row)
        x = where(x < 0, x * slope, x)
        x = where(x < low, low, x)
        return where(x > high, high, x)

    ways = {PLAIN: total, _CLAMPED: clamped, _GELU: lambda *x: call("gelu", total(*x))}
    for kind, finish in ways.items():
        with column.code.when(equal(numbers[0], kind)):
            column.store(finish)


def coded(x: Value, zero: Value, low: Value, high: Value) -> Value:
    """In its low byte, `rint(x) + zero`. The bounds are those of `x`."""
    low, high = low.astype(np.float32), high.astype(np.float32)
    x = where(x > low, x, low)
    x = where(x < high, x, high)
    return call("reinterpret", x + _ROUNDER, dtype=np.dtype(np.int32)) + zero.astype(np.int32)
