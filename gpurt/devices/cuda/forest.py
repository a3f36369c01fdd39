"""Launch the forest kernel, in a shape that fills the GPU for any number of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import forest_layouts, forest_votes, heap
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import BLOCK, MAX_BLOCKS, WARP, kernel, multiprocessors
from gpurt.ml.forest import Forest
from gpurt.ml.tours import Tours

_TILE_BINS = 8192  # 32 KB of shared memory; more would leave too few warps and too little cache
_MAX_TILE_ROWS = 128
_MAX_PARTS = 32


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    layout, votes = forest_layouts.lay_out(forest), forest_votes.encode(forest)
    groups, (slots, cuts) = _groups(layout, votes), slot_table(forest)
    turns = int(np.diff(layout.starts).max()) // layout.at_once
    shared = len(slots) <= _TILE_BINS
    most_rows = 1 << max((_TILE_BINS // max(len(slots), 1)).bit_length() - 1, 0)
    pitch = min(most_rows, WARP)

    x_type = "double" if cuts.dtype == np.int64 else "float"
    counting = f"{layout.name}, {layout.at_once}, {votes.name}, {votes.width}"
    name = f"walk<{x_type}, {counting}, {pitch}, {str(shared).lower()}>"
    fields: list[cupy.ndarray | int]
    fields = [x if isinstance(x, int) else xp.upload(x) for x in layout.fields]
    binning = xp.upload(slots), np.uint32(len(slots)), xp.upload(cuts)
    voting = xp.upload(votes.leaves[:, layout.leaves]), np.float64(votes.unit)
    grouping = xp.upload(groups), np.uint32(len(groups)), np.uint32(forest.targets)

    def walk(x: Array) -> Array:
        rows, width = x.shape
        if not rows:
            return cupy.empty((1, 0, forest.targets), np.float64)
        grid, threads, row_bits = _launch_for(rows, most_rows, turns, len(groups), shared)
        tile = max(len(slots), 1) * max(1 << row_bits, pitch)
        spill = cupy.empty((0,) if shared else (*grid, tile), np.uint32)
        partials = cupy.empty((grid[1], rows, forest.targets), np.float64)
        batch = cupy.ascontiguousarray(x), np.int64(rows), np.int64(width), np.uint32(row_bits)
        trees = struct(*[field if isinstance(field, int) else field.data.ptr for field in fields])
        arguments = *batch, *binning, trees, *voting, *grouping, spill, partials
        kernel("forest.cu", name)(grid, (threads,), arguments, shared_mem=4 * tile * shared)
        return partials

    return walk


def slot_table(forest: Forest | Tours) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the kernel's `Slot`, and the heaps of their cuts, filled out with a key past all."""
    counts = np.diff(forest.cut_starts)
    sizes = 1 << np.frexp(counts)[1].astype(np.int64)
    order = np.argsort(-sizes, kind="stable")  # so that each heap starts on a multiple of its size
    starts = np.empty_like(sizes)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    cuts = np.full(sizes.sum(), np.iinfo(forest.cuts.dtype).max, forest.cuts.dtype)
    ranks = functools.cache(lambda size: heap.arranged(np.arange(size)))
    for start, size, first, count in zip(starts, sizes, forest.cut_starts, counts, strict=False):
        own = cuts[start : start + size]
        own[:count] = forest.cuts[first : first + count]
        own[:] = own[ranks(size)]
    return np.stack([forest.features, starts, sizes, 0 * sizes], axis=1).astype(np.uint32), cuts


def _groups(layout: forest_layouts.Layout, votes: forest_votes.Votes) -> np.ndarray:
    """Rows of the kernel's `Group`. There are several lots of trees, or several walks of one."""
    lots, walks = np.arange(len(layout.starts) - 1), np.arange(len(votes.leaves))
    targets, leaf_bases = lots + walks * votes.width, walks * len(layout.leaves)
    columns = np.broadcast_arrays(layout.starts[:-1], layout.starts[1:], targets, leaf_bases)
    return np.stack(columns, axis=1).astype(np.uint32)


def _launch_for(
    rows: int, most_rows: int, turns: int, groups: int, shared: bool
) -> tuple[tuple[int, int, int], int, int]:
    """The grid, threads and row bits for groups whose trees would take one thread `turns` turns.

    The grid counts tiles of rows, parts of the trees, and groups of targets.
    """
    enough = 4 * multiprocessors()  # blocks
    # A warp on 32 rows of one tree reads the same few nodes, so tiles shrink only if they must.
    # In a larger one, warps find each other's nodes in the cache.
    wanted = min(max(rows // enough, WARP), _MAX_TILE_ROWS, 1 << (rows - 1).bit_length())
    row_bits = min(wanted, most_rows).bit_length() - 1
    tiles = -(-rows >> row_bits)
    threads = min(BLOCK, WARP << row_bits)  # one row: a warp to a block, and so many blocks

    depth = min(groups, -(-enough // tiles))
    parts = min(-(-turns // (threads >> row_bits)), enough // (tiles * depth), _MAX_PARTS)
    grid = min(tiles, MAX_BLOCKS if shared else enough), max(parts, 1), depth
    return grid, threads, row_bits
