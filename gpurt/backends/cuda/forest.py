"""Launch the forest kernel, in a shape that fills the GPU for any number of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cupy
import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cuda.launch import MAX_BLOCKS, c_type, kernel, multiprocessors
from gpurt.tabular.forest import Forest

_MAX_WIDTH = 8  # scores that a thread keeps in registers
_SHARED_BYTES = 24 << 10  # for a tile's bins; little enough for eight blocks on a multiprocessor
_MAX_SHARED_BYTES = 44 << 10  # what every GPU gives a block, less the kernel's own


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]  # tiles of rows, parts of the trees, groups of targets
    threads: int
    row_bits: int


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    slots, leaf_width = len(forest.features), forest.leaves.shape[1]
    groups = _groups(forest)
    trees_in_group = int((groups[:, 1] - groups[:, 0]).max())
    shared = 4 * slots <= _MAX_SHARED_BYTES

    x_type = "double" if forest.cuts.dtype == np.int64 else "float"
    types = f"{x_type}, {c_type(forest.nodes.dtype)}, {c_type(forest.leaves.dtype)}"
    flags = f"{forest.sets.size > 0}, {shared}".lower()
    name = f"walk<{types}, {min(leaf_width, _MAX_WIDTH)}, {forest.aggregate.name}, {flags}>"
    tables = (forest.features, forest.cut_starts, forest.cuts, forest.trees, forest.nodes)
    model = (np.uint32(slots), *map(xp.upload, (*tables, forest.sets, forest.leaves)))
    model += (np.uint32(leaf_width), xp.upload(groups), np.uint32(len(groups)))

    def walk(x: Array) -> Array:
        rows, width = x.shape
        if not rows:
            return cupy.empty((1, 0, forest.targets), np.float64)
        launch = _launch_for(rows, slots, trees_in_group, len(groups), shared)
        tile = slots << launch.row_bits
        spill = cupy.empty((0,) if shared else (*launch.grid, tile), np.uint32)
        partials = cupy.empty((launch.grid[1], rows, forest.targets), np.float64)
        batch = (
            cupy.ascontiguousarray(x),
            np.int64(rows),
            np.int64(width),
            np.uint32(launch.row_bits),
        )
        arguments = (*batch, *model, np.uint32(forest.targets), spill, partials)
        kernel("forest.cu", name)(
            launch.grid, (launch.threads,), arguments, shared_mem=4 * tile * shared
        )
        return partials

    return walk


def _groups(forest: Forest) -> np.ndarray:
    """Rows of the kernel's `Group`: first tree, end tree, first target, first leaf column."""
    if forest.leaves.shape[1] == 1:
        starts = np.searchsorted(forest.first_targets, np.arange(forest.targets + 1))
        columns = starts[:-1], starts[1:], np.arange(forest.targets), 0
    else:
        first = np.arange(0, forest.targets, _MAX_WIDTH)
        columns = 0, len(forest.trees), first, first  # type: ignore[assignment]
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.uint32)


def _launch_for(rows: int, slots: int, trees: int, groups: int, shared: bool) -> Launch:
    enough = 4 * multiprocessors()  # blocks
    fitting = max(_SHARED_BYTES // (4 * max(slots, 1)), 1)
    # A warp on 32 rows of one tree reads the same few nodes, so tiles shrink only if they must.
    tile_rows = min(128 if rows >= 128 * enough else 32, 1 << (rows - 1).bit_length())
    row_bits = min(tile_rows, fitting).bit_length() - 1
    tiles = -(-rows // (1 << row_bits))
    threads = min(256, 32 << row_bits)  # one row: a warp to a block, and so many blocks

    depth = min(groups, -(-enough // tiles))
    parts = min(-(-trees // (threads >> row_bits)), enough // (tiles * depth), 32)
    return Launch(
        (min(tiles, MAX_BLOCKS if shared else enough), max(parts, 1), depth), threads, row_bits
    )
