"""The best k of each row."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_bits, c_type, launch_flat

_FILE = "top_k.cu"
_MAX_RUN = 32  # as in top_k.cu
_BUSY = 1 << 16  # threads that fill a GPU


def top_k(xp: Namespace, x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    x, (rows, length) = xp.ascontiguousarray(x), x.shape
    runs, keep = _runs(rows, length, k), min(k, _MAX_RUN)
    items = xp.empty((rows * runs * keep, 2), np.int64)
    arguments = x, np.int64(length), np.bool_(largest), np.int64(runs), np.int32(keep), items
    launch_flat(_FILE, f"first_runs<{c_type(x.dtype)}>", rows * runs, *arguments)
    while runs > 1:
        runs, before, keep = runs // 2, keep, min(2 * keep, k)
        pairs, items = items, xp.empty((rows * runs * keep, 2), np.int64)
        launch_flat(_FILE, "merge_runs", len(items), pairs, np.int64(before), np.int64(keep), items)

    values, indices = xp.empty((rows, k), x.dtype), xp.empty((rows, k), np.int64)
    name = f"read_run<{c_bits(x.dtype)}>"
    launch_flat(_FILE, name, rows * k, items, x, np.int64(length), np.int64(k), values, indices)
    return values, indices


def _runs(rows: int, length: int, k: int) -> int:
    """The threads that share a row: a power of two."""
    least = -(-length // _MAX_RUN)  # with this many, a run can hold its thread's whole share
    if k <= _MAX_RUN:  # a run need hold only the best of its share, so fewer will do
        least = min(least, max(_BUSY // max(rows, 1), 8))
    return 1 << (least - 1).bit_length()
