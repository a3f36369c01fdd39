"""The product of gathered rows of unsigned bytes and a layer's packed, signed weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpurt.devices import Array
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value
from gpurt.devices.cpu.support.products import endings, pieces, tiles
from gpurt.devices.cpu.support.products.intrinsics import LINE
from gpurt.devices.cpu.support.products.pieces import Gather, Layout, Piece
from gpurt.devices.cpu.support.products.tiles import LANES, WIDTH, Column, Matrix
from gpurt.devices.integers import IntegerLayer

_NO_SUMS = tape.fixed(np.zeros(1, np.int32))


class Packed(NamedTuple):
    """A layer whose weights are signed: unsigned ones are 128 less, as their zero points are.

    Arrays and numbers to Python, and pointers and values to the loop.
    """

    panels: Any  # int32 [groups, panels, taps, channels / 4, width]
    width: Any
    lines: Any  # for `tiles.Ahead`
    vectors: tuple  # integer biases, sums of the centred weights, zero points, scales and biases
    activation: tuple
    coding: tuple  # the result's zero point, and its bounds less that

    @property
    def needs_row_sums(self) -> bool:
        return bool(self.vectors[2].any())


def pack(layer: IntegerLayer) -> Packed:
    groups, filters, channels, taps = layer.weights.shape
    shift = 128 if layer.weights.dtype == np.uint8 else 0
    width, quads = min(-(-filters // LANES) * LANES, WIDTH), -(-channels // 4)
    shape = groups, -(-filters // width), taps, quads, width, 4
    room = np.zeros(math.prod(shape) + LINE, np.int8)
    panels = np.ndarray(shape, np.int8, room, -room.ctypes.data % LINE)
    sums = np.empty((groups, filters), np.int32)
    for i, first in enumerate(range(0, filters, width)):
        part = (layer.weights[:, first : first + width].view(np.uint8) ^ shift).view(np.int8)
        sums[:, first : first + width] = part.sum((2, 3), np.int32)
        for byte in range(4):
            some = part[:, :, byte::4].transpose(0, 3, 2, 1)
            panels[:, i, :, : some.shape[2], : some.shape[3], byte] = some
    zero_points = layer.zero_points.astype(np.int32) - shift
    centered = (sums.reshape(-1) - zero_points.astype(np.int64) * channels * taps).astype(np.int32)
    vectors = layer.integer_bias, centered, zero_points, layer.scales, layer.bias
    return Packed(
        tape.fixed(panels.view(np.int32)),
        width,
        tape.fixed(np.arange(taps * quads, dtype=np.int64) * (LINE // 4)),
        tuple(tape.fixed(vector.copy()) for vector in vectors),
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
    scale, zero = given[0][0], (given[1][0] + given[2].astype(np.uint8)).astype(np.int32)
    size = layout.depth * packed.width
    for piece, following in claimed:
        own = x + piece.group * layout.group_step
        left = tiles.Left(own, piece.starts, layout.offsets, piece.rows, layout.depth)
        panel = tiles.Panel(packed.panels + piece.panel * size, packed.width, piece.width)
        coming = packed.panels + following.panel * size
        ahead = tiles.Ahead(coming, packed.lines, layout.depth * (LINE // 4), 4 * WIDTH // LINE)
        out_band = Matrix(out + (piece.top * stride + piece.column), stride)
        sums = Matrix(row_sums[0] + (piece.top * layout.groups + piece.group), layout.groups)
        for tile in tiles.multiply(code, left, panel, ahead):
            for column in tile.columns(code, out_band):
                _finish(column, piece.column, packed, scale, zero, sums, row_sums[1] > 0)


def _finish(
    column: Column,
    first: Value,
    packed: Packed,
    scale: Value,
    zero: Value,
    row_sums: Matrix,
    has_row_sums: Value,
) -> None:
    vectors = ((vector + (first + column.j)).load(LANES, column.mask) for vector in packed.vectors)
    integer_bias, centered_sums, zero_points, scales, bias = vectors
    shift, factor = integer_bias - zero * centered_sums, scale * scales

    def exact(sums: Value, row: Value) -> Value:
        total = column.code.variable(LANES, sums + shift)
        with column.code.when(has_row_sums):
            total.value -= row_sums.row(row)[0] * zero_points
        return total.value

    def real(sums: Value, row: Value) -> Value:
        return exact(sums, row).astype(np.float32) * factor

    if column.out.start.dtype == np.int32:
        column.store(exact)
    elif column.out.start.dtype == np.uint8:
        column.store(lambda *x: endings.coded(real(*x), *packed.coding))
    else:
        endings.store_activated(column, lambda *x: real(*x) + bias, packed.activation)
