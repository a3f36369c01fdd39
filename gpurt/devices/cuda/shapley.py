"""Launch the kernels that follow the tours of `gpurt/ml/tours.py`."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.forest import slot_table
from gpurt.devices.cuda.support.launch import WARP, c_type, kernel, launch_flat, multiprocessors
from gpurt.ml.tours import POINTS, Tours

_FILE = "shapley.cu"
_THREADS = 64  # in a block
_NEAR_CELLS = 14  # in shared memory; enough for a tree of depth 7
_SPILL_BYTES = 1 << 28


def prepare(xp: Namespace, tours: Tours) -> Callable[[Array], Array]:
    dtype, targets, (slots, cuts) = tours.votes.dtype, len(tours.bias), slot_table(tours)
    real, near = c_type(dtype), min(tours.cells, _NEAR_CELLS)
    far, cell_bytes = tours.cells - near, POINTS * dtype.itemsize + 1
    most_blocks = min(32 * multiprocessors(), _SPILL_BYTES // max(far * cell_bytes * _THREADS, 1))
    # Sums are integers, so the order of the atomic additions leaves no trace.
    exponent = np.maximum(np.frexp(tours.bound)[1], 62 - np.finfo(dtype).maxexp)
    unit, slot_of = np.ldexp(1.0, exponent - 61), np.full(tours.features.max(initial=-1) + 1, -1)
    slot_of[tours.features] = np.arange(len(slots))
    scale = (1 / unit).astype(dtype)

    binning = xp.upload(slots), xp.upload(cuts)
    tables = tours.tours, tours.steps, tours.sets, tours.shares, tours.votes, tours.rules, scale
    touring = *map(xp.upload, tables), np.int64(len(tours.tours)), np.int64(len(tours.steps))
    sizes = np.uint32(len(slots)), np.uint32(near)
    finishing = *map(xp.upload, (slot_of, unit, tours.bias)), np.int64(len(slot_of))

    def explain(x: Array) -> Array:
        rows, width = x.shape
        out = cupy.empty((rows, targets, width + 1), dtype)
        copies = -(-WARP // max(rows, 1))
        bins = cupy.empty((len(slots), rows), np.uint32)
        sums = cupy.zeros((targets, len(slots), copies, rows), np.int64)
        batch = np.int64(rows), np.int64(copies)
        inputs = cupy.ascontiguousarray(x), np.int64(rows), np.int64(width)
        launch_flat(_FILE, f"place<{c_type(x.dtype)}>", bins.size, *inputs, *binning, bins)
        if blocks := min(-(-rows * len(tours.tours) // _THREADS), max(most_blocks, 1)):
            spill = cupy.empty(blocks * _THREADS * far * cell_bytes, np.uint8)
            arguments = bins, *batch, *touring, *sizes, np.uint32(far), spill, sums
            shared = near * cell_bytes * _THREADS
            kernel(_FILE, f"tour<{real}>")((blocks,), (_THREADS,), arguments, shared_mem=shared)
        shape = np.int64(targets), np.int64(width), np.int64(len(slots))
        launch_flat(_FILE, f"finish<{real}>", out.size, sums, *batch, *shape, *finishing, out)
        return out

    return explain
