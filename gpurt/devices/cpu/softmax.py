"""Softmax: one loop for float32 rows, or else numpy's exponential between two loops of Numba's."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit import softmax_loop
from gpurt.devices.cpu.support.jit import jit
from gpurt.devices.formula import astype

_BLOCK = 1 << 16  # elements, which stay in the cache
_WORTH_THREADS = 1 << 18
_SHORT = 8  # rows with fewer elements leave a vector too empty


def softmax(xp: Namespace, x: Array, log: bool = False) -> Array:
    y = tape.empty(x.shape, np.promote_types(x.dtype, np.float32))
    if y.dtype == np.float32 and x.shape[1] >= _SHORT and x.shape[2] == 1 and not log:
        softmax_loop.fill(xp, layouts.contiguous(xp, astype(xp, x, y.dtype)), y)
    elif x.size:
        tape.run(_in_blocks, xp, x, log, y)
    return astype(xp, y, x.dtype)


def _in_blocks(xp: Namespace, x: Array, log: bool, y: Array) -> None:
    outer, length, inner = x.shape
    step = max(_BLOCK // max(length * inner, 1), 1)

    def task(number: int) -> None:
        rows = slice(number * step, (number + 1) * step)
        block = y[rows]
        block[...] = x[rows]
        if inner == 1 and not log:
            _subtract_maxima(block := block.reshape(-1, length))
            _divide_by_sums(np.exp(block, out=block))
            return
        block -= block.max(1, keepdims=True)
        if log:
            # The largest term is 1. Leaving it out of the sum keeps logarithms near 0 precise.
            ties = block == 0
            rest = np.where(ties, 0, np.exp(block)).sum(1, keepdims=True)
            block -= np.log1p(rest + (ties.sum(1, block.dtype, keepdims=True) - 1))
        else:
            block /= np.exp(block, out=block).sum(1, keepdims=True)

    threads.spread(task, -(-outer // step), xp.threads if x.size >= _WORTH_THREADS else 1)


@jit
def _subtract_maxima(rows: Array) -> None:
    for r in range(len(rows)):  # by index, or Numba forgets that a row is contiguous
        row, most = rows[r], rows[r, 0]
        for i in range(len(row)):
            most = row[i] if row[i] > most else most  # a NaN spreads later, through the sum
        for i in range(len(row)):
            row[i] -= most


@jit(fastmath={"reassoc"})
def _divide_by_sums(rows: Array) -> None:
    for r in range(len(rows)):
        row, total = rows[r], 0.0
        for i in range(len(row)):
            total += row[i]
        divisor = rows.dtype.type(total)
        for i in range(len(row)):
            row[i] /= divisor
