"""The best k of each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import jit

_TASK_ELEMENTS = 1 << 18


def top_k(xp: Namespace, x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    x, step = np.ascontiguousarray(x).view(), max(_TASK_ELEMENTS // x.shape[1], 1)
    x.flags.writeable = False  # Numba would compile once for each state of this flag
    values, indices = np.empty((len(x), k), x.dtype), np.empty((len(x), k), np.int64)

    def task(block: int) -> None:
        rows = slice(block * step, (block + 1) * step)
        _select(x[rows], largest, values[rows], indices[rows])

    xp.parallel(task, -(-len(x) // step))
    return values, indices


@jit
def _select(x: Array, largest: bool, values: Array, indices: Array) -> None:
    """Keep the best so far in a heap with the worst on top: most elements cost one comparison."""
    k = indices.shape[1]
    for i in range(len(x)):
        row, heap = x[i], indices[i]
        for slot in range(k - 1, -1, -1):
            _sink(row, largest, heap, k, slot, slot)
        worst = row[heap[0]]
        for j in range(k, len(row)):
            if row[j] <= worst if largest else row[j] >= worst:
                continue
            if _worse(row, largest, heap[0], j):
                _sink(row, largest, heap, k, 0, j)
                worst = row[heap[0]]
        for size in range(k - 1, -1, -1):
            top = heap[0]
            _sink(row, largest, heap, size, 0, heap[size])
            heap[size], values[i, size] = top, row[top]


@jit
def _sink(row: Array, largest: bool, heap: Array, size: int, slot: int, j: int) -> None:
    """Put index `j` at `slot`, or below it for as long as a child is worse."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _worse(row, largest, heap[child + 1], heap[child]):
            child += 1
        if not _worse(row, largest, heap[child], j):
            break
        heap[slot], slot = heap[child], child
    heap[slot] = j


@jit
def _worse(row: Array, largest: bool, i: int, j: int) -> Any:
    a, b = row[i], row[j]
    if a == b or (a != a and b != b):
        return i > j
    return (a > b or a != a) != largest
