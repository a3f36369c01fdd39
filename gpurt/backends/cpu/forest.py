"""Walk a packed forest on the CPU; `gpurt/tabular/forest.py` describes the format.

A tile of rows goes through one tree level by level. No step branches on the data and none waits
for the one before, so the processor keeps many in flight.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cpu._search import TILE, count_up_to, key_of, u32, u64
from gpurt.backends.cpu.jit import jit
from gpurt.tabular.forest import (
    DEPTH,
    LEAF_BASE,
    NODE_BASE,
    ROOT,
    SET_BASE,
    TARGET,
    USUAL_DEPTH,
    Forest,
)
from gpurt.tabular.scoring import Aggregate

_MIN, _MAX = Aggregate.MIN.value, Aggregate.MAX.value
_SPAN = 4 * TILE  # rows to a task
_FEW = 4  # rows; with no more than these, the trees advance together instead


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    """The function from `[rows, features]` to raw scores `[parts, rows, targets]`."""
    binning = forest.features, forest.cut_starts, forest.cuts
    sets = forest.sets if forest.sets.size else None  # compiles the set test out
    model = forest.trees, forest.nodes, sets, forest.leaves, int(forest.aggregate)
    field, slots = forest.nodes.dtype, max(len(forest.features), 1)

    def walk(x: Array) -> Array:
        rows, x = len(x), np.ascontiguousarray(x)
        raw = np.empty((1, rows, forest.targets))

        def task(i: int) -> None:
            bins = np.empty((slots, TILE), field)
            for first in range(i * _SPAN, min((i + 1) * _SPAN, rows), TILE):
                count = min(TILE, rows - first)
                _place_in_bins(x, first, count, *binning, bins)
                (_walk_trees if count <= _FEW else _walk_rows)(bins, count, *model, raw, first)

        if rows <= _SPAN:
            task(0)
        else:
            xp.parallel(task, -(-rows // _SPAN))
        return raw

    return walk


@jit
def _place_in_bins(
    x: Any, first: int, count: int, features: Any, cut_starts: Any, cuts: Any, bins: Any
) -> None:
    wanted, found = np.empty(TILE, cuts.dtype), np.empty(TILE, np.uint32)
    for slot in range(len(features)):
        for i in range(u64(count)):
            wanted[i] = key_of(x[u64(first) + i, u64(features[slot])])
        count_up_to(cuts, cut_starts[slot], cut_starts[slot + 1], wanted, count, found)
        for i in range(u64(count)):
            bins[slot, i] = found[i]


@jit(inline="always")
def _step(nodes: Any, sets: Any, set_base: Any, at: Any, bins: Any, row: Any) -> Any:
    """The node after `at`, for the row whose bins are column `row`."""
    field = nodes.dtype.type
    value, low, span = bins[u64(nodes[at, 0]) * u64(TILE) + row], nodes[at, 1], nodes[at, 2]
    outside = u64(field(value - low) > span)
    if sets is not None:
        is_set = -u64(span == field(-2))
        word = sets[(set_base + low + (value >> u64(5))) & is_set]
        outside = outside & ~is_set | ~u64(word) >> (value & u64(31)) & is_set & u64(1)
    return u64(nodes[at, 3]) + outside


@jit(inline="always")
def _combine(aggregate: int, score: float, vote: float) -> float:
    if aggregate == _MIN:
        return vote if vote < score or math.isnan(score) else score
    if aggregate == _MAX:
        return vote if vote > score or math.isnan(score) else score
    return score + vote


@jit
def _walk_rows(
    tile: Any,
    count: int,
    trees: Any,
    all_nodes: Any,
    sets: Any,
    all_leaves: Any,
    aggregate: int,
    raw: Any,
    first: int,
) -> None:
    bins, rows, out = tile.reshape(-1), u64(count), raw[0, first : first + count]
    out[:] = math.nan if aggregate >= _MIN else 0.0
    at, walking = np.empty(TILE, np.uint32), np.empty(TILE, np.uint32)
    leaf = all_nodes.dtype.type(-1)
    for t in range(len(trees)):
        nodes, leaves = all_nodes[trees[t, NODE_BASE] :], all_leaves[trees[t, LEAF_BASE] :]
        set_base, depth, root = u64(trees[t, SET_BASE]), trees[t, DEPTH], u64(trees[t, ROOT])
        # Rows that have reached a leaf idle there, which is cheaper than setting them aside
        # unless the tree is lopsided.
        together = depth if depth <= trees[t, USUAL_DEPTH] + 4 else trees[t, USUAL_DEPTH]
        for row in range(rows):
            at[row] = _step(nodes, sets, set_base, root, bins, row)
        for _ in range(1, together):
            for row in range(rows):
                at[row] = _step(nodes, sets, set_base, u64(at[row]), bins, row)

        left = u64(0)
        if together < depth:
            for row in range(rows):
                walking[left] = row
                left += u64(nodes[at[row], 2] != leaf)
        while left:
            before, left = left, u64(0)
            for i in range(before):
                row = u64(walking[i])
                at[row] = node = _step(nodes, sets, set_base, u64(at[row]), bins, row)
                walking[left] = u32(row)
                left += u64(nodes[node, 2] != leaf)

        target, width = u64(trees[t, TARGET]), u64(leaves.shape[1])
        if width == 1 and aggregate < _MIN:
            for row in range(rows):
                out[row, target] += leaves[nodes[at[row], 1], 0]
        else:
            for row in range(rows):
                index = nodes[at[row], 1]
                for k in range(width):
                    out[row, target + k] = _combine(
                        aggregate, out[row, target + k], leaves[index, k]
                    )


@jit
def _walk_trees(
    tile: Any,
    count: int,
    trees: Any,
    nodes: Any,
    sets: Any,
    leaves: Any,
    aggregate: int,
    raw: Any,
    first: int,
) -> None:
    bins, out, leaf = tile.reshape(-1), raw[0, first : first + count], nodes.dtype.type(-1)
    out[:] = math.nan if aggregate >= _MIN else 0.0
    total = u64(len(trees))
    at, walking = np.empty(total, np.uint32), np.empty(total, np.uint32)
    for row in range(u64(count)):
        for t in range(total):
            at[t], walking[t] = trees[t, NODE_BASE] + trees[t, ROOT], t
        left = total
        while left:
            before, left = left, u64(0)
            for i in range(before):
                t = u64(walking[i])
                step = _step(nodes, sets, u64(trees[t, SET_BASE]), u64(at[t]), bins, row)
                at[t] = node = u64(trees[t, NODE_BASE]) + step
                walking[left] = u32(t)
                left += u64(nodes[node, 2] != leaf)
        for t in range(total):
            index, target = u64(trees[t, LEAF_BASE]) + nodes[at[t], 1], u64(trees[t, TARGET])
            for k in range(u64(leaves.shape[1])):
                out[row, target + k] = _combine(aggregate, out[row, target + k], leaves[index, k])
