"""The float32 product of a batch and a layer's weights.

The weights come from main memory, and often meet few rows. BLAS waits for a block of them before
it multiplies; here the next panel arrives during the sums. And threads claim their pieces inside
the loop, so that none waits for another to wake up or to get the GIL.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import types

from gpurt.backends import Array, threads
from gpurt.backends.cpu import claims, tile
from gpurt.backends.cpu.jit import jit_as
from gpurt.backends.cpu.tile import DEPTH, HEIGHT, WIDTH

_BAND = 64 * HEIGHT  # the most rows that pass one panel; they stay in the second-level cache
_THINNEST_BAND = 8 * HEIGHT  # fewer do not repay packing the panel once more
_PIECES_PER_THREAD = 2

_GIVEN, _RESULT = (types.Array(types.float32, 2, "A", readonly=flag) for flag in (True, False))


def multiply(a: Array, b: Array, out: Array, workers: int) -> None:
    """Write `a @ b` to `out`. All three have unbroken rows, and none is empty."""
    wanted = -(-_PIECES_PER_THREAD * workers * WIDTH // b.shape[1]) if workers > 1 else 1
    bands = max(-(-len(a) // _BAND), min(wanted, len(a) // _THINNEST_BAND))
    band = -(-len(a) // (bands * HEIGHT)) * HEIGHT
    threads.share(partial(_work, a, b, out, band, claims.new()), workers)


@jit_as(_GIVEN, _GIVEN, _RESULT, types.intp, claims.TYPE, types.boolean)
def _work(a: Array, b: Array, out: Array, band: int, counters: Array, wait: bool) -> bool:
    """Claim pieces, each a band of rows by a panel's width, until none is left."""
    (rows, columns), length, panel = out.shape, len(b), tile.new_panel()
    a_stride, b_stride, out_stride = a.strides[0], b.strides[0], out.strides[0]
    left, right, result = np.intp(a.ctypes.data), np.intp(b.ctypes.data), np.intp(out.ctypes.data)
    across = -(-columns // WIDTH)
    pieces = across * -(-rows // band)

    piece = following = claims.take(counters)
    while piece < pieces:
        top, j = piece // across * band, piece % across * WIDTH
        end = min(top + band, rows)
        share = DEPTH * HEIGHT // (end - top) + 1  # of the next panel, to fetch beside each tile
        for k in range(0, length, DEPTH):
            depth = min(DEPTH, length - k)
            tile.pack((right + k * b_stride, b_stride), j, panel, (depth, columns - j))
            coming = right + (k + depth) * b_stride + 4 * j
            if k + depth == length:
                following = claims.take(counters)
                coming = right + 4 * (following % across * WIDTH)
            for i in range(top, end, HEIGHT):
                for _ in range(share):
                    tile.prefetch(coming)
                    coming += b_stride
                for r in range(i, i + HEIGHT):
                    tile.prefetch(result + r * out_stride + 4 * j)
                given = left + i * a_stride + 4 * k, a_stride
                target = result + i * out_stride, out_stride
                tile.multiply(given, panel, target, j, (end - i, depth, columns - j), k > 0)
        claims.finish(counters)
        piece = following
    return wait and claims.wait_briefly(counters, pieces)
