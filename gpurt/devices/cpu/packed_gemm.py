"""Products with packed weights: decoded in registers for a few rows, and in panels for BLAS."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support import claims, packed_tile
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.cpu.support.jit import inner, jit
from gpurt.devices.cpu.support.llvm import aligned_empty
from gpurt.devices.packed import PackedMatrix

_FEW_ROWS = 32  # for more, decoding each weight only once repays a trip through the cache
_PIECE = 32  # columns that a thread claims at a time
_PANEL_BYTES = 1 << 20  # it stays in the second-level cache
_MIN_PANEL = 128  # columns; BLAS copies all the rows for each panel
_PER_THREAD, _DECODING = 1 << 22, 6  # in multiply-adds: waking a thread, and decoding a weight


def matmul(xp: Namespace, x: Array, weights: PackedMatrix, bias: Array | None) -> Array:
    columns, blocks = weights.scales.shape
    depth, packed = blocks * weights.block_size, packed_tile.as_argument(weights)
    out = np.empty((len(x), columns), np.float32)
    workers = max(min(xp.threads, columns * depth * (len(x) + _DECODING) // _PER_THREAD), 1)
    if len(x) <= _FEW_ROWS:
        padded = _empty(len(x), depth)
        padded[:, : x.shape[1]], padded[:, x.shape[1] :] = x, 0
        threads.share(partial(_work, padded, packed, out, claims.new()), workers)
    else:
        _by_panels(xp, np.ascontiguousarray(x, np.float32), packed, depth, out, workers)
    if bias is not None:
        out += bias
    return out.astype(x.dtype, copy=False)


def _by_panels(xp: Namespace, x: Array, weights: Any, depth: int, out: Array, workers: int) -> None:
    columns, widest = out.shape[1], max(_PANEL_BYTES // (4 * depth), _MIN_PANEL)
    panels = -(-columns // (widest * workers)) * workers
    width = -(-columns // (panels * _PIECE)) * _PIECE

    def task(index: int) -> None:
        part = out[:, index * width : (index + 1) * width]
        panel = _empty(part.shape[1], depth)
        _unpack(weights, index * width, panel)
        np.matmul(x, panel[:, : x.shape[1]].T, out=part)

    with single_thread:
        threads.spread(task, -(-columns // width), workers)


@jit
def _empty(rows: int, columns: int) -> Array:
    return aligned_empty(rows * columns, np.empty(0, np.float32)).reshape(rows, columns)


@jit
def _unpack(weights: Any, first: int, panel: Array) -> None:
    for j in range(len(panel)):
        packed_tile.unpack(weights, first + j, panel[j])


@inner
def _four(first: int, end: int) -> tuple[int, int, int, int]:
    """A tile at the edge computes its last row or column again, in place of those that it lacks."""
    return first, min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)


@jit
def _work(x: Array, weights: Any, out: Array, counters: Array, wait: bool) -> bool:
    """Claim pieces of the columns until none is left."""
    rows, columns = out.shape
    piece, pieces = claims.take(counters), -(-columns // _PIECE)
    while piece < pieces:
        for i in range(0, rows, 4):
            for j in range(piece * _PIECE, min((piece + 1) * _PIECE, columns), 4):
                if i + 1 == rows:
                    packed_tile.multiply(x, weights, out, (i,), _four(j, columns))
                else:
                    packed_tile.multiply(x, weights, out, _four(i, rows), _four(j, columns))
        claims.finish(counters)
        piece = claims.take(counters)
    return wait and claims.wait_briefly(counters, pieces)
