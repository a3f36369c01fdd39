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
    TOP_LEVELS,
    TOP_NODES,
    USUAL_DEPTH,
    Forest,
)
from gpurt.tabular.scoring import Aggregate

_MIN = Aggregate.MIN.value
_SLOT, _LOW, _SPAN, _CHILD = range(4)
_TASK_ROWS = 2 * TILE
_FEW = 4  # rows; with no more than these, the trees advance together instead


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    """The function from `[rows, features]` to raw scores `[parts, rows, targets]`."""
    binning = forest.features, forest.cut_starts, forest.cuts
    sets = forest.sets if forest.sets.size else None  # compiles the set test out
    model = forest.trees, forest.nodes.reshape(-1), sets, forest.leaves, int(forest.aggregate)
    field, slots, targets = forest.nodes.dtype, max(len(forest.features), 1), forest.targets

    def walk_span(x: Array, raw: Array, start: int) -> None:
        bins = np.empty((slots, TILE), field)
        for first in range(start, min(start + _TASK_ROWS, len(x)), TILE):
            count = min(TILE, len(x) - first)
            _place_in_bins(x, first, count, *binning, bins)
            out = raw[first * targets : (first + count) * targets]
            (_walk_trees if count <= _FEW else _walk_rows)(bins, count, *model, out)

    def walk(x: Array) -> Array:
        rows, x = len(x), np.ascontiguousarray(x)
        raw = np.zeros(rows * targets)
        if forest.aggregate >= _MIN:
            raw[:] = np.nan
        if rows <= _TASK_ROWS:
            walk_span(x, raw, 0)
        else:
            xp.parallel(lambda i: walk_span(x, raw, i * _TASK_ROWS), -(-rows // _TASK_ROWS))
        return raw.reshape(1, rows, targets)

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
def _field(nodes: Any, at: Any, index: int) -> Any:
    return nodes[u64(at) * u64(4) + u64(index)]


@jit(inline="always")
def _step(nodes: Any, sets: Any, set_base: Any, at: Any, bins: Any, row: Any) -> Any:
    """The node after `at`, for the row whose bins are column `row`."""
    field, low, span = nodes.dtype.type, _field(nodes, at, _LOW), _field(nodes, at, _SPAN)
    value = bins[u64(_field(nodes, at, _SLOT)) * u64(TILE) + row]
    outside = u64(field(value - low) > span)
    if sets is not None:
        is_set = -u64(span == field(-2))
        word = sets[(set_base + low + (value >> u64(5))) & is_set]
        outside = outside & ~is_set | ~u64(word) >> (value & u64(31)) & is_set & u64(1)
    return u64(_field(nodes, at, _CHILD)) + outside


@jit(inline="always")
def _sweep(nodes: Any, count: int, bins: Any, rows: Any, at: Any) -> None:
    """Take all rows through the first `count` nodes, a node at a time.

    Testing rows that are not at the node is wasted, but it is done a vector register at a time.
    """
    field = nodes.dtype.type
    for node in range(u64(count)):
        low, span = _field(nodes, node, _LOW), _field(nodes, node, _SPAN)
        if span != field(-1):
            column, child = u64(_field(nodes, node, _SLOT)) * u64(TILE), _field(nodes, node, _CHILD)
            move = field(child - node)
            for row in range(rows):
                outside = field(field(bins[column + row] - low) > span)
                at[row] += field(move + outside) if at[row] == field(node) else field(0)


@jit(inline="always")
def _add_votes(out: Any, first: Any, votes: Any, start: Any, width: Any, aggregate: int) -> None:
    for k in range(width):
        score, vote = out[first + k], votes[start + k]
        if aggregate < _MIN:
            out[first + k] = score + vote
        elif math.isnan(score) or (vote < score if aggregate == _MIN else vote > score):
            out[first + k] = vote


@jit
def _walk_rows(
    tile: Any,
    count: int,
    trees: Any,
    all_nodes: Any,
    sets: Any,
    leaves: Any,
    aggregate: int,
    out: Any,
) -> None:
    bins, rows, votes, width = (
        tile.reshape(-1),
        u64(count),
        leaves.reshape(-1),
        u64(leaves.shape[1]),
    )
    at, walking = np.empty(TILE, all_nodes.dtype), np.empty(TILE, np.uint32)
    leaf, targets = all_nodes.dtype.type(-1), u64(len(out) // count)
    for t in range(len(trees)):
        nodes, set_base = all_nodes[4 * trees[t, NODE_BASE] :], u64(trees[t, SET_BASE])
        for row in range(rows):
            at[row] = trees[t, ROOT]
        _sweep(nodes, trees[t, TOP_NODES], bins, rows, at)

        # Rows that have reached a leaf idle there, which is cheaper than setting them aside
        # unless the tree is lopsided.
        depth, usual = trees[t, DEPTH], trees[t, USUAL_DEPTH]
        together = depth if depth <= usual + 4 else usual
        for _ in range(TOP_LEVELS if trees[t, TOP_NODES] else 0, together):
            for row in range(rows):
                at[row] = _step(nodes, sets, set_base, at[row], bins, row)
        left = u64(0)
        for row in range(rows if together < depth else u64(0)):
            walking[left] = row
            left += u64(_field(nodes, at[row], _SPAN) != leaf)
        while left:
            before, left = left, u64(0)
            for i in range(before):
                row = u64(walking[i])
                at[row] = node = _step(nodes, sets, set_base, at[row], bins, row)
                walking[left] = u32(row)
                left += u64(_field(nodes, node, _SPAN) != leaf)

        base, target = u64(trees[t, LEAF_BASE]), u64(trees[t, TARGET])
        if width == 1 and aggregate < _MIN:
            for row in range(rows):
                out[row * targets + target] += votes[base + _field(nodes, at[row], _LOW)]
        else:
            for row in range(rows):
                start = (base + _field(nodes, at[row], _LOW)) * width
                _add_votes(out, row * targets + target, votes, start, width, aggregate)


@jit
def _walk_trees(
    tile: Any,
    count: int,
    trees: Any,
    nodes: Any,
    sets: Any,
    leaves: Any,
    aggregate: int,
    out: Any,
) -> None:
    bins, total, votes, width = (
        tile.reshape(-1),
        u64(len(trees)),
        leaves.reshape(-1),
        u64(leaves.shape[1]),
    )
    at, walking = np.empty(total, np.uint32), np.empty(total, np.uint32)
    leaf, targets = nodes.dtype.type(-1), u64(len(out) // count)
    for row in range(u64(count)):
        for t in range(total):
            at[t], walking[t] = trees[t, NODE_BASE] + trees[t, ROOT], t
        left = total
        while left:
            before, left = left, u64(0)
            for i in range(before):
                t = u64(walking[i])
                step = _step(nodes, sets, u64(trees[t, SET_BASE]), at[t], bins, row)
                at[t] = node = u64(trees[t, NODE_BASE]) + step
                walking[left] = u32(t)
                left += u64(_field(nodes, node, _SPAN) != leaf)
        for t in range(total):
            start = (u64(trees[t, LEAF_BASE]) + _field(nodes, at[t], _LOW)) * width
            _add_votes(out, row * targets + u64(trees[t, TARGET]), votes, start, width, aggregate)
