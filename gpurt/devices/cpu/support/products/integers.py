"""The product of gathered rows of unsigned bytes and a layer's packed, signed weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.devices import Array
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, where
from gpurt.devices.cpu.support.products import endings, pieces, tiles
from gpurt.devices.cpu.support.products.intrinsics import LINE
from gpurt.devices.cpu.support.products.pieces import Gather, Layout, Piece
from gpurt.devices.cpu.support.products.tiles import LANES, WIDTH
from gpurt.devices.integers import IntegerLayer

_ROUNDER = 3 << 22  # adding this leaves the nearest integer in the low bits
_NO_SUMS = tape.fixed(np.zeros(1, np.int32))


class Packed(NamedTuple):
    """A layer whose weights are signed: unsigned ones are 128 less, as their zero points are."""

    panels: np.ndarray  # int32 [groups, panels, terms, WIDTH or less], four channels to a term
    width: int
    lines: np.ndarray  # for `tiles.Ahead`
    integer_bias: np.ndarray
    centered_sums: np.ndarray  # of each filter's weights less their zero point
    zero_points: np.ndarray
    scales: np.ndarray
    bias: np.ndarray
    activation: tuple
    coding: tuple[int, float, float]  # the result's zero point, and its bounds less that


def pack(layer: IntegerLayer) -> Packed:
    groups, filters, channels, taps = layer.weights.shape
    shift = 128 if layer.weights.dtype == np.uint8 else 0
    width, quads = min(-(-filters // LANES) * LANES, WIDTH), -(-channels // 4)
    shape = groups, -(-filters // width), taps, quads, width
    room = np.zeros(4 * np.prod(shape) + LINE, np.int8)
    panels = room[-room.ctypes.data % LINE :][: 4 * np.prod(shape)]
    panels = panels.reshape(*shape, 4)
    sums = np.empty((groups, filters), np.int64)
    for i, first in enumerate(range(0, filters, width)):
        part = layer.weights[:, first : first + width].transpose(0, 3, 2, 1)
        part = (part ^ np.uint8(shift)).view(np.int8) if shift else part
        sums[:, first : first + width] = part.sum((1, 2), np.int32)
        for byte in range(4):
            some = part[:, :, byte::4]
            panels[:, i, :, : some.shape[2], : some.shape[3], byte] = some
    zero_points = layer.zero_points.astype(np.int32) - np.int32(shift)
    centered = (sums.reshape(-1) - zero_points.astype(np.int64) * channels * taps).astype(np.int32)
    vectors = layer.integer_bias, centered, zero_points, layer.scales, layer.bias
    return Packed(
        tape.fixed(panels.view(np.int32)),
        width,
        tape.fixed(np.arange(taps * quads) * (LINE // 4)),
        *(tape.fixed(vector.copy()) for vector in vectors),
        endings.numbers_of(layer.activation),
        (int(layer.zero), float(layer.low - layer.zero), float(layer.high - layer.zero)),
    )


def multiply(
    x: Array,
    gather: Gather,
    packed: Packed,
    parameters: tuple[Array, Array],
    row_sums: Array | None,
    out: Array,
    workers: int,
) -> None:
    """Fill in the contiguous `out` [..., groups * filters], as `IntegerLayer` says.

    `parameters` are the scale and the zero point of the input. If that was signed, `x` is 128 more.
    `row_sums` [..., groups] are those of `x`, which only weights with a zero point need.
    """
    layout = pieces.layout_of(gather, out.shape[-1] // gather.groups[0], workers)
    scale, zero = parameters
    given = scale, zero.view(np.uint8), 128 if zero.dtype == np.int8 else 0
    sums = (_NO_SUMS, 0) if row_sums is None else (row_sums, 1)
    out = out.view(np.uint8) if out.dtype == np.int8 else out
    pieces.launch(_product, layout, x, packed, given, sums, out)


def _product(
    code: Code,
    claimed: Iterator[tuple[Piece, Piece]],
    layout: Layout,
    x: Pointer,
    fields: tuple,
    given: tuple,
    row_sums: tuple[Pointer, Value],
    out: Pointer,
) -> None:
    packed, stride = Packed(*fields), layout.groups * layout.filters
    scale, zero = given[0][0], (given[1][0].astype(np.int64) + given[2] & 255).astype(np.int32)
    size = layout.depth * packed.width
    for piece, following in claimed:
        own = x + piece.group * layout.group_step
        left = tiles.Left(own, piece.starts, layout.offsets, piece.rows, layout.depth)
        panel = tiles.Panel(packed.panels + piece.panel * size, packed.width, piece.width)
        coming = packed.panels + following.panel * size
        ahead = tiles.Ahead(coming, packed.lines, layout.depth * (LINE // 4), 4 * WIDTH // LINE)
        sums = row_sums[0] + (piece.top * layout.groups + piece.group), layout.groups, row_sums[1]
        band = out + piece.top * stride, stride
        for tile in tiles.multiply(code, left, panel, ahead, lambda _: None):
            for j, mask in tile.vectors(code):
                _finish(code, tile, j, piece.column + j, mask, packed, scale, zero, sums, band)


def _finish(
    code: Code,
    tile: tiles.Tile,
    j: Value,
    column: Value,
    mask: Value,
    packed: Packed,
    scale: Value,
    zero: Value,
    row_sums: tuple[Pointer, Value, Value],
    band: tuple[Pointer, Value],
) -> None:
    vectors = ((vector + column).load(LANES, mask) for vector in packed[3:8])
    integer_bias, centered_sums, zero_points, scales, bias = vectors
    shift, factor, out = integer_bias - zero * centered_sums, scale * scales, band[0] + column

    def exact(sums: Value, row: Value) -> Value:
        total = code.variable(LANES, sums + shift)
        with code.when(row_sums[2] > 0):
            total.value -= row_sums[0][row * row_sums[1]] * zero_points
        return total.value

    def real(sums: Value, row: Value) -> Value:
        return exact(sums, row).astype(np.float32) * factor

    if out.dtype == np.int32:
        tile.store(code, j, out, band[1], exact)
    elif out.dtype == np.uint8:
        tile.store(code, j, out, band[1], lambda *x: _coded(real(*x), *packed.coding))
    else:
        total = lambda *x: real(*x) + bias  # noqa: E731
        endings.store_activated(code, tile, j, out, band[1], total, packed.activation)


def _coded(x: Value, zero: Value, low: Value, high: Value) -> Value:
    low, high = low.astype(np.float32), high.astype(np.float32)
    x = where(x > low, x, low)
    x = where(x < high, x, high)
    return call("reinterpret", x + _ROUNDER, dtype=np.dtype(np.int32)) + zero.astype(np.int32)
