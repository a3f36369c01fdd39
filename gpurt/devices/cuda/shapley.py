"""Launch the kernels that follow the tours of `gpurt/ml/tours.py`."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.forest import slot_table
from gpurt.devices.cuda.support.launch import (
    WARP,
    blocks_for,
    c_type,
    kernel,
    launch_flat,
    multiprocessors,
)
from gpurt.devices.cuda.support.short_tours import shortened
from gpurt.ml.tours import END_STEP, FIRST_STEP, OTHER, POINTS, SLOT, Tours

_FILE = "shapley.cu"
_THREADS = 64  # in a block, as the kernel has it
_TILE_ROWS = 1024  # that take all the tours before the next do, so their sums stay in the cache
_MOST_CELLS = 16  # in shared memory: enough for a tree of depth 8
_NEAR_CELLS = 12  # in shared memory, if a tree needs more than that
_SPILL_BYTES = 1 << 28
_SHORTEST = 24  # steps
_blocks_at_once = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor

Follow = Callable[[Array, Array], None]  # takes bins, and adds to sums


def prepare(xp: Namespace, tours: Tours) -> Callable[[Array], Array]:
    dtype, targets, (slots, cuts) = tours.votes.dtype, len(tours.bias), slot_table(tours)
    # Credits are summed as integers, on which the order of atomic additions leaves no trace.
    unit = np.ldexp(1.0, np.maximum(np.frexp(tours.bound)[1] - 61, np.finfo(dtype).minexp))
    slot_of = np.full(tours.features.max(initial=-1) + 1, -1)
    slot_of[tours.features] = np.arange(len(slots))
    binning = xp.upload(slots), xp.upload(cuts)
    finishing = xp.upload(slot_of), np.int64(len(slot_of)), xp.upload(unit), xp.upload(tours.bias)

    enough = 512 * multiprocessors()  # threads
    whole = short = _follower(xp, tours, unit)
    if 0 < len(tours.tours) < enough:
        steps = int((tours.tours[:, END_STEP] - tours.tours[:, FIRST_STEP]).sum())
        # The way down and back up must not be most of a leg.
        length = max(_SHORTEST, tours.cells, steps // enough)
        short = _follower(xp, shortened(tours, length), unit)

    def explain(x: Array) -> Array:
        rows, width = x.shape
        copies = -(-WARP // max(rows, 1))  # so that no two threads of a warp add to one sum
        bins = cupy.empty((len(slots), rows), np.uint32)
        sums = cupy.zeros((targets, len(slots), copies * rows), np.int64)
        out = cupy.empty((rows, targets, width + 1), dtype)
        batch = cupy.ascontiguousarray(x), np.int64(rows), np.int64(width)
        launch_flat(_FILE, f"place<{c_type(x.dtype)}>", bins.size, *batch, *binning, bins)
        if rows and len(tours.tours):
            (short if rows * len(tours.tours) < enough else whole)(bins, sums)
        lengths = map(np.int64, (*sums.shape, rows, width))
        launch_flat(_FILE, f"finish<{c_type(dtype)}>", out.size, sums, *lengths, *finishing, out)
        return out

    return explain


def _follower(xp: Namespace, tours: Tours, unit: np.ndarray) -> Follow:
    dtype, count, cells = tours.votes.dtype, len(tours.tours), tours.cells
    near = cells if cells <= _MOST_CELLS else _NEAR_CELLS
    name = f"follow<{c_type(dtype)}, {near}, {str(near < cells).lower()}>"
    cell_bytes = _THREADS * (POINTS * dtype.itemsize + 1)
    spill_bytes = (cells - near) * cell_bytes  # for each block

    steps = tours.steps.copy()
    steps[:, OTHER] = np.roll(steps[:, SLOT], -1)  # the kernel's `next_slot`
    tables = steps, tours.sets, tours.shares, tours.votes, tours.rules, (1 / unit).astype(dtype)
    counts = np.uint32(count), np.int64(len(steps))
    touring = xp.upload(tours.tours), *counts, *map(xp.upload, tables)

    def follow(bins: Array, sums: Array) -> None:
        (slots, rows), function = bins.shape, kernel(_FILE, name)
        tile_rows = min(rows, _TILE_ROWS)
        work = -(-rows // tile_rows) * count * tile_rows
        blocks = blocks_for(work, _THREADS)
        if spill_bytes:  # no more blocks than run at once
            resident = _blocks_at_once(function.kernel.ptr, _THREADS, 0) * multiprocessors()
            blocks = min(blocks, resident, -(-_SPILL_BYTES // spill_bytes))
        spill = cupy.empty((blocks, spill_bytes), np.uint8)
        lengths = map(np.uint32, (slots, rows, tile_rows, sums.shape[2], cells - near))
        function((blocks,), (_THREADS,), (np.int64(work), bins, *lengths, *touring, spill, sums))

    return follow
