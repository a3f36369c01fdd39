"""The float32 product of gathered rows and a layer's weights.

Weights are packed in each run, a block at a time, so they are held only once. They come from main
memory, and often meet few rows. BLAS waits for a block before it multiplies; here the next one
arrives during the sums.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from gpurt.devices import Array
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, equal, minimum, not_equal, where
from gpurt.devices.cpu.support.products import endings, intrinsics, pieces, tiles
from gpurt.devices.cpu.support.products.pieces import Gather, Layout, Piece
from gpurt.devices.cpu.support.products.tiles import HEIGHT, LANES, TALLEST, WIDTH, Column, Matrix
from gpurt.devices.epilogue import Epilogue

_DEPTH = 128 if LANES == 16 else 256  # rows of a panel, which stays in the first-level cache
_FEW_ROWS = 4  # they read unbroken rows of weights in place
_DEEP = 32  # terms; the result's place would not arrive during the sums of fewer
_LINE = intrinsics.LINE // 4

_ZEROS = tape.fixed(np.zeros(WIDTH, np.float32))


def multiply(
    x: Array, gather: Gather, weights: Array, epilogue: Epilogue, out: Array, workers: int
) -> None:
    """Fill in `out` [..., groups * filters], which is contiguous like the residual.

    `weights` are [terms, groups * filters]. No array is empty, and `x` is aligned.
    """
    if 4 not in weights.strides or not weights.flags.aligned:
        tape.run(np.copyto, copy := tape.empty(weights.shape, weights.dtype), weights)
        weights = copy
    down, across = (stride // 4 for stride in weights.strides)
    bias, residual, activation = epilogue
    bias = None if bias is None else tape.contiguous(bias)
    addends = [(_ZEROS, 0) if y is None else (y, 1) for y in (bias, residual)]
    layout = pieces.layout_of(gather, out.shape[-1] // gather.groups[0], workers)
    right = weights, down, across, *_lines_ahead(down, across), _row_lines(layout.step)
    arguments = x, right, *addends, endings.numbers_of(activation), out
    pieces.launch(_product, layout, *arguments, by_rows=across == 1)


@functools.lru_cache(256)
def _lines_ahead(down: int, across: int) -> tuple[np.ndarray, int, int]:
    """The `lines`, `step` and `tiles` with which `tiles.Ahead` covers a block of weights."""
    strips, length, stride = (_DEPTH, WIDTH, down) if across == 1 else (WIDTH, _DEPTH, across)
    lines = length // _LINE + 1  # one more, since a strip starts anywhere
    strip, line = np.divmod(np.arange(_DEPTH), lines)
    share = _DEPTH // lines
    return tape.fixed(strip * stride + line * _LINE), share * stride, -(-strips // share)


@functools.lru_cache(256)
def _row_lines(step: int) -> np.ndarray:
    """The lines that a tile reads of rows so far apart, if their terms are neighbours."""
    lines = _DEPTH // _LINE + 1
    row, line = np.divmod(np.arange(_DEPTH) * HEIGHT * lines // _DEPTH, lines)
    return tape.fixed(row * step + line * _LINE)


def _product(
    code: Code,
    claimed: Iterator[tuple[Piece, Piece]],
    layout: Layout,
    x: Pointer,
    right: tuple,
    bias: tuple[Pointer, Value],
    residual: tuple[Pointer, Value],
    activation: tuple[Value, ...],
    out: Pointer,
    *,
    by_rows: bool,
) -> None:
    """An addend comes with 1, or is a row of zeros with 0. `out` holds sums between two panels."""
    weights, down, across, *prefetching = right
    room, packed = code.scratch(_DEPTH * WIDTH, np.float32), code.variable(1, -1)
    stride = layout.groups * layout.filters
    for piece, following in claimed:
        corner, own = piece.top * stride + piece.column, x + piece.group * layout.group_step
        target, shifts = Matrix(out + corner, stride), bias[0] + piece.column * bias[1]
        for k in code.range(0, layout.depth, _DEPTH):
            depth, last = minimum(layout.depth - k, _DEPTH), k + _DEPTH >= layout.depth
            place, name = k * down + piece.column * across, k * stride + piece.column
            in_place = (layout.rows <= _FEW_ROWS * by_rows) & equal(piece.width & (LANES - 1), 0)
            with code.when(~in_place & not_equal(packed.value, name)):
                pack = _pack_rows if by_rows else _pack_columns
                pack(code, weights + place, down if by_rows else across, depth, piece.width, room)
                packed.value = name
            terms = room.unless(in_place, weights + place)
            panel = tiles.Panel(terms, where(in_place, down, WIDTH), piece.width)
            coming = weights + where(last, following.column * across, place + _DEPTH * down)

            left = tiles.Left(own, piece.starts, layout.offsets + k, piece.rows, depth)
            start = (residual[0] + corner * residual[1]).unless(k > 0, target.start)
            addend = Matrix(start, where(k > 0, stride, stride * residual[1]))
            wanted = (addend.stride > 0, addend), (k < 1, target)
            early = functools.partial(_fetch, code, depth >= _DEEP, wanted)
            ending = where(last, activation[0], endings.PLAIN), *activation[1:]
            for tile in tiles.multiply(code, left, panel, tiles.Ahead(coming, *prefetching), early):
                for column in tile.columns(code, target):
                    shift = (shifts + column.j).load(LANES, column.mask & last)
                    total = functools.partial(_total, column, shift, addend)
                    endings.store_activated(column, total, ending)


def _total(column: Column, shift: Value, addend: Matrix, sums: Value, row: Value) -> Value:
    return sums + shift + (addend.row(row) + column.j).load(LANES, column.mask)


def _fetch(code: Code, deep: Value, wanted: tuple[tuple[Value, Matrix], ...], top: Value) -> None:
    """Let what a tile's ending touches arrive during its sums."""
    for condition, matrix in wanted:
        with code.when(deep & condition):
            for i in code.range(top, top + TALLEST):
                for j in range(0, WIDTH, _LINE):
                    intrinsics.prefetch(matrix.row(i) + j)


def _pack_rows(
    code: Code, block: Pointer, stride: Value, depth: Value, width: Value, panel: Pointer
) -> None:
    masks = {j: code.first_lanes(width - j, LANES) for j in range(0, WIDTH, LANES)}
    for k in code.range(0, depth):
        for j, mask in masks.items():
            (panel + k * WIDTH + j).store((block + k * stride + j).load(LANES, mask))


def _pack_columns(
    code: Code, block: Pointer, stride: Value, depth: Value, width: Value, panel: Pointer
) -> None:
    """Transpose a square at a time. The last column is repeated to fill its vector."""
    halves = np.arange(2 * LANES).reshape(2, LANES).T.reshape(2, LANES)
    for j in code.range(0, width, LANES):
        columns = [block + minimum(j + i, width - 1) * stride for i in range(LANES)]
        for k in code.range(0, depth, LANES):
            mask = code.first_lanes(depth - k, LANES)
            square = [(column + k).load(LANES, mask) for column in columns]
            for _ in range(LANES.bit_length() - 1):  # interleave the first half with the second
                pairs = zip(square[: LANES // 2], square[LANES // 2 :], strict=True)
                square = [intrinsics.shuffle(a, b, lanes) for a, b in pairs for lanes in halves]
            for i, row in enumerate(square):
                (panel + (k * WIDTH + j) + i * WIDTH).store(row)
