"""The inner loop of every dense layer and convolution: a tile of sums, held in registers.

A *term* is four bytes: a float32, or four 8-bit integers. The left operand is gathered, with term
`k` of row `i` at `x + starts[i] + offsets[k]`, so it may be a matrix or the windows of an image.
The right one is a *panel*, with a row of up to WIDTH terms for each `k`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.machine import VECTOR_BYTES
from gpurt.devices.cpu.support.emit.values import Pointer, Value, minimum
from gpurt.devices.cpu.support.products import intrinsics

LANES, _VECTORS = (16, 4) if VECTOR_BYTES == 64 else (8, 2)
WIDTH, HEIGHT, TALLEST = LANES * _VECTORS, 6, 8

# A tile's forms, as (rows, vectors), from the narrowest. The short one serves the last few rows.
_FORMS = [
    *[(TALLEST, 1), (TALLEST, 2), (HEIGHT, 3)][: _VECTORS - 1],
    (2, _VECTORS),
    (HEIGHT, _VECTORS),
]
_ROOMY_FORMS = [*((4, n) for n in range(1, _VECTORS)), (1, _VECTORS), (4, _VECTORS)]


class Matrix(NamedTuple):
    start: Pointer
    stride: Value

    def row(self, index: Value) -> Pointer:
        return self.start + index * self.stride


class Left(NamedTuple):
    x: Pointer
    starts: Pointer  # of the band's rows, and of TALLEST more
    offsets: Pointer
    rows: Value
    depth: Value


class Panel(NamedTuple):
    terms: Pointer  # they are read in whole vectors
    stride: Value
    width: Value


class Ahead(NamedTuple):
    """What comes next. Tile `t` prefetches `block + t * step + lines[k]` beside its term `k`."""

    block: Pointer
    lines: Pointer
    step: Value | int
    tiles: Value | int  # that it takes
    row_lines: Pointer | None = None  # later tiles prefetch these, from the next tile's first row


class Tile(NamedTuple):
    """Sums on their way out, in rows of WIDTH.

    They pass through the first-level cache, so that one short loop can finish every form of tile.
    """

    sums: Pointer
    top: Value  # within the band
    height: Value
    width: Value

    def columns(self, code: Code, out: Matrix) -> Iterator[Column]:
        for j in code.range(0, self.width, LANES):
            yield Column(code, self, j, code.first_lanes(self.width - j, LANES), out)


class Column(NamedTuple):
    """One vector's width of a tile, and the band of the result that it goes to."""

    code: Code
    tile: Tile
    j: Value
    mask: Value
    out: Matrix

    def store(self, finish: Callable[[Value, Value], Value]) -> None:
        """Store `finish(sums, row)` in each row."""
        code, (sums, top, height, width), j, mask, out = self
        for i in code.range(0, height):
            y, target = finish((sums + (i * WIDTH + j)).load(LANES), top + i), out.row(top + i) + j
            if LANES == 16:
                target.store(y, mask)
                continue
            with code.when(j + LANES <= width):  # masks are slow before AVX-512
                target.store(y)
            with code.when(j + LANES > width):
                target.store(y, mask)


def multiply(
    code: Code, left: Left, panel: Panel, ahead: Ahead, before: Callable[..., None] | None = None
) -> Iterator[Tile]:
    """The tiles of a band's product with a panel. `before` gets the first row of each."""
    dtype = panel.terms.dtype
    # Bytes that have to be widened need registers of their own.
    forms = _FORMS if dtype == np.float32 or intrinsics.HAS_VNNI else _ROOMY_FORMS
    sums = code.scratch(TALLEST * WIDTH, dtype)
    top, count = code.variable(1, 0), code.variable(1, 0)
    for _ in intrinsics.repeat(code, lambda: top.value < left.rows):
        first, height = top.value, code.variable(1, 0)
        if before:
            before(first)
        block = ahead.block + minimum(count.value, ahead.tiles - 1) * ahead.step
        lines = ahead.lines
        if ahead.row_lines:
            row = left.x + left.starts[minimum(first + HEIGHT, left.rows)] + left.offsets[0]
            done = count.value >= ahead.tiles
            block, lines = block.unless(done, row), lines.unless(done, ahead.row_lines)
        for rows, vectors in forms:
            fits = panel.width <= vectors * LANES
            if (rows, vectors) == forms[-2]:
                fits = left.rows - first <= 2 * rows
            with code.when(fits & (height.value < 1)):
                operands = left.x, left.starts + first, left.offsets, left.depth, *panel[:2]
                write = partial(_sum, height=rows, vectors=vectors)
                intrinsics.apart(code, write, *operands, block, lines, sums)
                height.value = minimum(left.rows - first, rows)
        yield Tile(sums, first, height.value, panel.width)
        top.value, count.value = first + height.value, count.value + 1


def _sum(
    code: Code,
    x: Pointer,
    starts: Pointer,
    offsets: Pointer,
    depth: Value,
    panel: Pointer,
    stride: Value,
    coming: Pointer,
    lines: Pointer,
    sums: Pointer,
    *,
    height: int,
    vectors: int,
) -> None:
    add = intrinsics.multiply_add if sums.dtype == np.float32 else intrinsics.dot_add
    rows = [x + starts[i] for i in range(height)]
    totals = [[code.variable(LANES, 0, sums.dtype) for _ in range(vectors)] for _ in rows]
    for k in code.range(0, depth):
        offset, line = offsets[k], panel + k * stride
        right = [(line + j * LANES).load(LANES) for j in range(vectors)]
        for row, own in zip(rows, totals, strict=True):
            term = intrinsics.cast(row + offset, sums.dtype)[0].spread(LANES)
            for total, weights in zip(own, right, strict=True):
                total.value = add(term, weights, total.value)
        if height < TALLEST:  # or else there is no register to spare
            intrinsics.prefetch(coming + lines[k])
    for i, own in enumerate(totals):
        for j, total in enumerate(own):
            (sums + (i * WIDTH + j * LANES)).store(total.value)
