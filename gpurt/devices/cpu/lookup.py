"""Sorted-key look-up on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import jit, u64
from gpurt.devices.cpu.support.search import TILE, count_below, index, key_of
from gpurt.ml.keys import LookupTable, ordered

_SPAN = 1 << 16  # elements to a task


def prepare(xp: Namespace, table: LookupTable) -> Callable[[Array], Array]:
    wide = np.dtype(np.float64 if table.keys.dtype.kind == "f" else np.int64)
    keys = ordered(table.keys.astype(wide))
    tree, _ = index([keys], keys.dtype)

    def lookup(x: Array) -> Array:
        out = np.empty(x.shape, table.values.dtype)
        source, target = x.reshape(-1), out.reshape(-1)

        def task(i: int) -> None:
            span = slice(i * _SPAN, (i + 1) * _SPAN)
            positions = _positions(source[span].astype(wide), keys, tree)
            table.values.take(positions, out=target[span], mode="clip")

        xp.parallel(task, -(-x.size // _SPAN))
        return out

    return lookup


@jit
def _positions(x: Any, keys: Any, tree: Any) -> Any:
    """Where each value is among the keys, or their count if it is absent."""
    out = np.full(len(x), len(keys), np.intp)
    wanted, below = np.empty(TILE, np.int64), np.empty(TILE, np.uint32)
    for first in range(0, len(x) if len(keys) else 0, TILE):
        count = min(TILE, len(x) - first)
        for i in range(count):
            wanted[i] = key_of(x[first + i])
        count_below(tree, u64(0), u64(len(keys)), wanted, u64(count), below)
        for i in range(count):
            at = min(int(below[i]), len(keys) - 1)
            out[first + i] = at if keys[at] == wanted[i] else len(keys)
    return out
