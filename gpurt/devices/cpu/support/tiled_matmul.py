"""The float32 product of a batch and a layer's weights.

The weights come from main memory, and often meet few rows. BLAS waits for a block of them before
it multiplies; here the next panel arrives during the sums. And threads claim their pieces inside
the loop, so that none waits for another to wake up or to get the GIL.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import types, uint64

from gpurt.devices import Array, threads
from gpurt.devices.cpu.support import claims, tile
from gpurt.devices.cpu.support.float_loops import activate, gelu_of
from gpurt.devices.cpu.support.jit import inner, jit_as
from gpurt.devices.cpu.support.tile import DEPTH, HEIGHT, WIDTH
from gpurt.devices.epilogue import LINEAR, Activation

_BAND = 64 * HEIGHT  # the most rows that pass one panel; they stay in the second-level cache
_THINNEST_BAND = 8 * HEIGHT  # fewer do not repay packing the panel once more
_PIECES_PER_THREAD = 2

_NO_BIAS = np.empty(0, np.float32)
_MATRIX = types.Array(types.float32, 2, "A", readonly=True)
_VECTOR = types.Array(types.float32, 1, "C", readonly=True)
_ACTIVATION, _RESULT = types.UniTuple(types.float32, len(LINEAR)), types.float32[:, ::1]


def multiply(
    a: Array, b: Array, workers: int, bias: Array = _NO_BIAS, activation: Activation = LINEAR
) -> Array:
    """`activation(a @ b + bias)`. The matrices have unbroken rows, and neither is empty."""
    out, bias = np.empty((len(a), b.shape[1]), np.float32), np.ascontiguousarray(bias)
    wanted = -(-_PIECES_PER_THREAD * workers * WIDTH // b.shape[1]) if workers > 1 else 1
    bands = max(-(-len(a) // _BAND), min(wanted, len(a) // _THINNEST_BAND))
    band = -(-len(a) // (bands * HEIGHT)) * HEIGHT
    numbers = tuple(map(np.float32, activation))
    threads.share(partial(_work, a, b, bias, numbers, out, band, claims.new()), workers)
    return out


@inner
def _finish(out: Array, top: int, end: int, j: int, bias: Array, activation: tuple) -> None:
    for i in range(top, end):
        for c in range(min(WIDTH, len(bias) - j)):
            value = out[uint64(i), uint64(j + c)] + bias[uint64(j + c)]
            value = gelu_of(value) if activation[3] else activate(value, activation)
            out[uint64(i), uint64(j + c)] = value


@jit_as(_MATRIX, _MATRIX, _VECTOR, _ACTIVATION, _RESULT, types.intp, claims.TYPE, types.boolean)
def _work(
    a: Array,
    b: Array,
    bias: Array,
    activation: tuple,
    out: Array,
    band: int,
    counters: Array,
    wait: bool,
) -> bool:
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
        _finish(out, top, end, j, bias, activation)
        claims.finish(counters)
        piece = following
    return wait and claims.wait_briefly(counters, pieces)
