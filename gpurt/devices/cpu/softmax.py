"""Softmax: numpy's vectorised exponential, between two loops that are quick on short rows too."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace, threads
from gpurt.devices.cpu.support.jit import jit

_BLOCK = 1 << 16  # elements, which stay in the cache
_WORTH_THREADS = 1 << 18


def softmax(xp: Namespace, x: Array, log: bool = False) -> Array:
    outer, length, inner = x.shape
    y = np.empty(x.shape, np.promote_types(x.dtype, np.float32))
    step = max(_BLOCK // max(length * inner, 1), 1)

    def task(number: int) -> None:
        rows = slice(number * step, (number + 1) * step)
        block = y[rows]
        block[...] = x[rows]
        if inner == 1 and not log:
            softmax_in_place(block.reshape(-1, length))
            return
        block -= block.max(1, keepdims=True)
        if log:
            # The largest term is 1. Leaving it out of the sum keeps logarithms near 0 precise.
            ties = block == 0
            rest = np.where(ties, 0, np.exp(block)).sum(1, keepdims=True)
            block -= np.log1p(rest + (ties.sum(1, block.dtype, keepdims=True) - 1))
        else:
            block /= np.exp(block, out=block).sum(1, keepdims=True)

    if x.size:
        threads.spread(task, -(-outer // step), xp.threads if x.size >= _WORTH_THREADS else 1)
    return y.astype(x.dtype, copy=False)


def softmax_in_place(rows: Array) -> None:
    _subtract_maxima(rows)
    np.exp(rows, out=rows)
    _divide_by_sums(rows)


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
