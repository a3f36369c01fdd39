"""The loop of a window that keeps channels apart, as depthwise convolution and pooling do.

Images are [N, ..., C]. A tile is a few neighbouring outputs by a few vectors of channels, whose
sums stay in registers. No vector is cut short: the last steps back, and repeats some channels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit import kernel
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.machine import REGISTERS, VECTOR_BYTES
from gpurt.devices.cpu.support.emit.values import Pointer, Value, maximum, minimum, where
from gpurt.devices.cpu.support.sweep import sweep_of
from gpurt.windows import Window

_SEGMENT = 256  # outputs of one row in a piece of work
_FEW_CHANNELS = 4


class Tile(NamedTuple):
    outputs: int
    vectors: int
    lanes: int
    clipped: bool = False  # whether taps in the padding are skipped, which pooling may do


class Geometry(NamedTuple):
    """Numbers to Python, and values to the loop. From `taps` on, they are about the last axis."""

    rows: Any  # [row_taps, height]: the pixel at which a row of the image starts, or -1
    row_taps: Any
    height: Any
    pixels: Any
    channels: Any
    taps: Any
    stride: Any
    dilation: Any
    before: Any
    length: Any
    width: Any
    segments: Any
    span: Any  # the outputs that count as one, with so many times the channels


class Sliding(NamedTuple):
    """A window over an image that has been made ready for the loop."""

    x: Array
    geometry: Geometry
    tile: Tile
    pieces: int
    cycles: int

    def launch(self, xp: Namespace, write: kernel.Loop, *arguments: Any, **constants: Any) -> None:
        given = self.x, self.geometry, *arguments
        kernel.launch(xp, write, self.pieces, self.cycles, *given, tile=self.tile, **constants)

    def by_channel(self, xp: Namespace, values: Array) -> Array:
        """An array [..., C] as the loop reads it."""
        shape = *values.shape[:-1], self.geometry.span, values.shape[-1]
        return layouts.contiguous(xp, values[..., None, :], shape)


def slide(
    xp: Namespace, x: Array, window: Window, padding: Array, itemsize: int, clipped: bool = False
) -> Sliding:
    """For a contiguous `x`, and sums of `itemsize` bytes. `padding` is a scalar."""
    channels, width, span = x.shape[-1], window.output[-1], 1
    reach, before = width + (window.kernel[-1] - 1) * window.dilations[-1], window.before[-1]
    if channels <= _FEW_CHANNELS and window.strides[-1] == 1 and reach < 2 * width and not clipped:
        # Neighbours fill up the vectors. They cannot each test for an edge, so there is none.
        span = min(width, 2 * VECTOR_BYTES // itemsize // channels)
        if before or reach > x.shape[-2]:
            length = max(reach, before + x.shape[-2])
            padded = tape.empty((*x.shape[:-2], length, channels), x.dtype)
            layouts.assign(xp, padded, padding)
            layouts.assign(xp, padded[..., before : before + x.shape[-2], :], x)
            x, window = padded, _padded(window, length)
    geometry, tile, cycles = _plan(window, channels, span, itemsize)
    tile = tile._replace(outputs=1, clipped=True) if clipped else tile
    return Sliding(x, geometry, tile, len(x) * geometry.height * geometry.segments, cycles)


def _padded(window: Window, length: int) -> Window:
    before, after = (*window.before[:-1], 0), (*window.after[:-1], 0)
    return replace(window, image=(*window.image[:-1], length), before=before, after=after)


@functools.lru_cache(1024)
def _plan(window: Window, channels: int, span: int, itemsize: int) -> tuple[Geometry, Tile, int]:
    rows, width = tape.fixed(sweep_of(window).rows), window.output[-1]
    axes = window.kernel, window.strides, window.dilations, window.before, window.image
    numbers = [*rows.shape, window.pixels, channels, *(lengths[-1] for lengths in axes), width]
    geometry = Geometry(rows, *map(int, [*numbers, -(-width // _SEGMENT), span]))
    lanes = min(VECTOR_BYTES // itemsize, 1 << (channels * span).bit_length() - 1)
    count = -(-channels * span // lanes)
    choices = (3, 2, 1) if REGISTERS > 16 else (2, 1)
    vectors = min(choices, key=lambda n: -(-count // n) * (n + 1))  # a tile's overhead is about 1
    tile = Tile(4 if width > 2 * span else 1, vectors, lanes)
    cycles = 2 * window.taps * count * -(-min(width, _SEGMENT) // span)
    return geometry, tile, cycles


def _inside(g: Geometry, column: Value, pixel: Value) -> tuple[Value, Value]:
    """The range of an output's taps that fall within the row that starts at `pixel`."""
    ahead = g.before - column * g.stride + (g.dilation - 1)
    first, end = (divmod(maximum(ahead + edge, 0), g.dilation)[0] for edge in (0, g.length))
    return first, where(pixel < 0, 0, minimum(end, g.taps))


def sweep(
    code: Code,
    pieces: tuple[Value, Value],
    x: Pointer,
    geometry: Geometry,
    tile: Tile,
    padding: Value,
    start: Callable[[Value], Value],
    step: Callable[[Value, Value, Value], Value],
    finish: Callable[[Value, Value, Value], None],
) -> None:
    """Write the loop, given what it does to one vector of channels.

    `start(channel)` is the first sum, `step(sum, pixel, place among [taps, C])` the next one, and
    `finish(sum, channel, place in the result)` stores the last.
    """
    g, (outputs, vectors, lanes, clipped) = Geometry(*geometry), tile
    breadth, outside = g.channels * g.span, code.scratch(vectors * lanes, x.dtype)
    outside.store(padding.spread(vectors * lanes))

    def fill(image: Value, row: Value, columns: list[Value], channels: list[Value]) -> None:
        firsts = [start(channel) for channel in channels]
        sums = [[code.variable(lanes, first) for first in firsts] for _ in columns]
        corners = [(column * g.stride - g.before) * g.channels for column in columns]
        for row_tap in code.range(0, g.row_taps):
            pixel = g.rows[row_tap * g.height + row]
            line = x + ((image * g.pixels + pixel) * g.channels + channels[0])
            edge = (g.length * g.channels * (pixel >= 0).astype("i8")).astype("u8")
            for tap in code.range(*_inside(g, columns[0], pixel) if clipped else (0, g.taps)):
                weights = (row_tap * g.taps + tap) * breadth
                for corner, own in zip(corners, sums, strict=True):
                    at = corner + tap * (g.dilation * g.channels)
                    source = (line + at).unless(at.astype("u8") >= edge, outside)
                    for channel, total in zip(channels, own, strict=True):
                        values = (source + (channel - channels[0])).load(lanes)
                        total.value = step(total.value, values, weights + channel)
        for column, own in zip(columns, sums, strict=True):
            place = ((image * g.height + row) * g.width + column) * g.channels
            for channel, total in zip(channels, own, strict=True):
                finish(total.value, channel, place + channel)

    for piece in code.range(*pieces):
        line, segment = divmod(piece, g.segments)
        image, row = divmod(line, g.height)
        end = minimum(segment * _SEGMENT + _SEGMENT, g.width)
        for column in code.range(segment * _SEGMENT, end, g.span * outputs):
            columns = [minimum(column + g.span * i, end - g.span) for i in range(outputs)]
            for channel in code.range(0, breadth, vectors * lanes):
                channels = [minimum(channel + i * lanes, breadth - lanes) for i in range(vectors)]
                fill(image, row, columns, channels)
