"""Activations for a product's tiles. The loop tells them apart, so that one serves a network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, equal, where
from gpurt.devices.cpu.support.products.tiles import Tile
from gpurt.devices.epilogue import LINEAR, Activation

PLAIN, _CLAMPED, _GELU = range(3)


def numbers_of(activation: Activation) -> tuple[int, float, float, float]:
    slope, low, high, gelu = activation
    kind = _GELU if gelu else PLAIN if activation == LINEAR else _CLAMPED
    return kind, float(slope), float(low), float(high)


def store_activated(
    code: Code,
    tile: Tile,
    j: Value,
    out: Pointer,
    stride: Value,
    total: Callable[[Value, Value], Value],
    numbers: tuple[Value, ...],
) -> None:
    """As `Tile.store`, for the activation of `total(sums, row)`."""
    slope, low, high = (x.astype(np.float32) for x in numbers[1:])

    def clamped(sums: Value, row: Value) -> Value:
        x = total(sums, row)
        x = where(x < 0, x * slope, x)
        x = where(x < low, low, x)
        return where(x > high, high, x)

    ways = {PLAIN: total, _CLAMPED: clamped, _GELU: lambda *x: call("gelu", total(*x))}
    for kind, finish in ways.items():
        with code.when(equal(numbers[0], kind)):
            tile.store(code, j, out, stride, finish)
