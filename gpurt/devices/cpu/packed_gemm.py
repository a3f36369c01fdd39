"""Products with packed weights: decoded in registers for a few rows, and else a panel at a time."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support import claims, packed_tile, tile
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.cpu.support.jit import HAS_AVX512, flat, inner, jit
from gpurt.devices.cpu.support.llvm import aligned_empty
from gpurt.devices.cpu.support.tile import DEPTH, HEIGHT, WIDTH
from gpurt.devices.packed import CHUNK, PackedMatrix
from gpurt.dtypes import FLOAT32

_FEW_ROWS = 16  # for more, decoding each weight only once repays a trip through the cache
_BAND = 64 * HEIGHT  # the most rows that pass one panel; they stay in the second-level cache
_PANEL_BYTES = 1 << 20  # for BLAS, likewise
_MIN_PANEL = 128  # columns; BLAS copies all the rows for each panel
_PER_THREAD, _DECODING = 1 << 22, 4  # in multiply-adds: waking a thread, and decoding a weight


def matmul(xp: Namespace, x: Array, weights: PackedMatrix, bias: Array | None) -> Array:
    columns, blocks = weights.scales.shape
    depth, out = blocks * weights.block_size, np.empty((len(x), columns), np.float32)
    workers = max(min(xp.threads, columns * depth * (len(x) + _DECODING) // _PER_THREAD), 1)
    operands = flat(x, FLOAT32).reshape(x.shape), packed_tile.as_argument(weights)
    if len(x) <= _FEW_ROWS:
        threads.share(partial(_in_registers, *operands, depth, out, claims.new()), workers)
    elif HAS_AVX512:
        threads.share(partial(_in_tiles, *operands, out, claims.new()), workers)
    else:
        _through_blas(*operands, depth, out, workers)
    if bias is not None:
        out += bias
    return out.astype(x.dtype, copy=False)


@jit
def _in_registers(
    x: Array, weights: Any, depth: int, out: Array, counters: Array, wait: bool
) -> bool:
    """Claim pieces of the columns until none is left."""
    rows, columns = out.shape
    padded = aligned_empty(rows * depth, out)
    for i in range(rows):
        for k in range(depth):
            padded[i * depth + k] = x[i, k] if k < x.shape[1] else 0
    piece, pieces = claims.take(counters), -(-columns // WIDTH)
    while piece < pieces:
        for i in range(0, rows, 4):
            for j in range(piece * WIDTH, min((piece + 1) * WIDTH, columns), 4):
                if i + 1 == rows:
                    packed_tile.multiply(padded, weights, out, (i,), _four(j, columns))
                else:
                    packed_tile.multiply(padded, weights, out, _four(i, rows), _four(j, columns))
        claims.finish(counters)
        piece = claims.take(counters)
    return wait and claims.wait_briefly(counters, pieces)


@inner
def _four(first: int, end: int) -> tuple[int, int, int, int]:
    """A tile at the edge computes its last row or column again, in place of those that it lacks."""
    return first, min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)


@jit
def _in_tiles(x: Array, weights: Any, out: Array, counters: Array, wait: bool) -> bool:
    """Claim pieces, each a band of rows by a panel's width, until none is left."""
    (rows, columns), length, panel = out.shape, x.shape[1], tile.new_panel()
    left, result = np.intp(x.ctypes.data), np.intp(out.ctypes.data)
    across = -(-columns // WIDTH)
    piece, pieces = claims.take(counters), across * -(-rows // _BAND)
    while piece < pieces:
        top, j = piece // across * _BAND, piece % across * WIDTH
        for k in range(0, length, DEPTH):
            depth = min(DEPTH, length - k)
            for c in range(0, WIDTH, CHUNK):
                for r in range(0, depth, CHUNK):
                    square = panel + 4 * (r * WIDTH + c)
                    packed_tile.pack(weights, j + c, columns - 1, (k + r) // CHUNK, square)
            for i in range(top, min(top + _BAND, rows), HEIGHT):
                for r in range(i, i + HEIGHT):
                    tile.prefetch(result + 4 * (r * columns + j))
                given = left + 4 * (i * length + k), 4 * length
                target = result + 4 * i * columns, 4 * columns
                tile.multiply(given, panel, target, j, (rows - i, depth, columns - j), k > 0)
        claims.finish(counters)
        piece = claims.take(counters)
    return wait and claims.wait_briefly(counters, pieces)


def _through_blas(x: Array, weights: Any, depth: int, out: Array, workers: int) -> None:
    columns, widest = out.shape[1], max(_PANEL_BYTES // (4 * depth), _MIN_PANEL)
    panels = -(-columns // (widest * workers)) * workers
    width = -(-columns // (panels * CHUNK)) * CHUNK

    def task(index: int) -> None:
        part = out[:, index * width : (index + 1) * width]
        panel = np.empty((part.shape[1], depth), np.float32)
        _unpack(weights, index * width, panel)
        np.matmul(x, panel[:, : x.shape[1]].T, out=part)

    with single_thread:
        threads.spread(task, -(-columns // width), workers)


@jit
def _unpack(weights: Any, first: int, panel: Array) -> None:
    for j in range(len(panel)):
        packed_tile.unpack(weights, first + j, panel[j])
