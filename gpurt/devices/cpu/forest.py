"""Walk a packed forest on the CPU; `gpurt/ml/forest.py` describes the format.

A tile of rows crosses the top of a tree in vector registers, and goes through the rest level by
level. No step branches on the data and none waits for the one before, so the processor keeps many
in flight. Trees with one test for each level take a shorter way, in `forest_oblivious`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import forest_oblivious, forest_tops, tape
from gpurt.devices.cpu.support.forest_bins import place_in_bins
from gpurt.devices.cpu.support.forest_tops import END_JUMP, FIRST_JUMP, IS_WHOLE, START, cross
from gpurt.devices.cpu.support.jit import inner, jit, u32, u64
from gpurt.devices.cpu.support.llvm import aligned_empty, intrinsic, load, store
from gpurt.devices.cpu.support.search import TILE, index
from gpurt.ml.forest import CHILD, LEAF_BASE, LOW, NODE_BASE, ROOT, SET_BASE, SLOT, SPAN, Forest
from gpurt.ml.scoring import Aggregate

_MIN = Aggregate.MIN.value
_TASK_ROWS = 2 * TILE
_FEW = 8  # rows; with no more than these, the trees advance together instead
_VOTES = 8  # that are added at once


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    cuts = np.split(forest.cuts, forest.cut_starts[1:-1])
    binning = forest.features, *index(cuts, forest.cuts.dtype)
    sets = forest.sets if forest.sets.size else None  # compiles the set test out
    walking = forest.trees, forest.nodes.reshape(-1), sets
    votes = np.pad(forest.leaves.reshape(-1), (0, _VOTES))
    voting = votes, forest.leaves.shape[1], forest.first_targets, int(forest.aggregate)
    tables: tuple[Any, ...]
    if oblivious := forest_oblivious.plan(forest):
        walk_rows, tables = forest_oblivious.walk_rows, oblivious
    else:
        walk_rows, tables = _walk_rows, (*walking, *voting, *forest_tops.plan(forest))
    targets = forest.targets

    def walk_few(x: Array, sums: Array) -> None:
        _walk_trees(x, *binning, *walking, *voting, sums)

    def walk_many(x: Array, sums: Array) -> None:
        def walk_span(number: int) -> None:
            span = slice(number * _TASK_ROWS, (number + 1) * _TASK_ROWS)
            walk_rows(x[span], *binning, *tables, sums[span])

        xp.parallel(walk_span, -(-len(x) // _TASK_ROWS))

    def walk(x: Array) -> Array:
        raw = tape.empty((1, len(x), targets), np.float64)
        tape.run(walk_few if len(x) <= _FEW else walk_many, tape.contiguous(x), raw[0])
        return raw

    return walk


@jit(inline="always")
def _field(nodes: Any, at: Any, index: int) -> Any:
    return nodes[u64(at) * u64(4) + u64(index)]


@jit(inline="always")
def _is_split(nodes: Any, at: Any) -> Any:
    return u64(_field(nodes, at, SPAN) != nodes.dtype.type(-1))


@inner
def _step(nodes: Any, sets: Any, set_base: Any, at: Any, bins: Any, stride: Any, row: Any) -> Any:
    """The node after `at`, for the row whose bins are column `row`."""
    field, low, span = nodes.dtype.type, _field(nodes, at, LOW), _field(nodes, at, SPAN)
    value = bins[u64(_field(nodes, at, SLOT)) * stride + row]
    outside = u64(field(value - low) > span)
    if sets is not None:
        is_set = -u64(span == field(-2))
        word = sets[(set_base + low + (value >> u64(5))) & is_set]
        outside = outside & ~is_set | ~u64(word) >> (value & u64(31)) & is_set & u64(1)
    return u64(_field(nodes, at, CHILD)) + outside


@inner
def _descend(nodes: Any, sets: Any, set_base: Any, bins: Any, at: Any, walking: Any) -> None:
    """Take each row from the node that it is `at` to its leaf."""
    rows = left = u64(len(at))
    # Rows that have reached a leaf idle there, until it is cheaper to set them aside.
    while u64(3) * left > u64(2) * rows:
        for _ in range(2):
            for row in range(rows):
                at[row] = _step(nodes, sets, set_base, at[row], bins, u64(TILE), row)
        left = u64(0)
        for row in range(rows):
            walking[left] = u32(row)
            left += _is_split(nodes, at[row])
    while left:
        for _ in range(2):
            for i in range(left):
                row = u64(walking[i])
                at[row] = _step(nodes, sets, set_base, at[row], bins, u64(TILE), row)
        before, left = left, u64(0)
        for i in range(before):
            walking[left] = row = walking[i]
            left += _is_split(nodes, at[row])


@jit(inline="always")
def _combine(sums: Any, first: Any, votes: Any, start: Any, width: Any, aggregate: int) -> None:
    for k in range(width):
        score, vote = sums[first + k], votes[start + k]
        if aggregate < _MIN:
            sums[first + k] = score + vote
        elif math.isnan(score) or (vote < score if aggregate == _MIN else vote > score):
            sums[first + k] = vote


@intrinsic(lambda sums, first, votes, start: types.void(sums, types.uint64, votes, types.uint64))
def _add_votes(builder: Any, sums: Any, first: Any, votes: Any, start: Any) -> None:
    """`sums[first : first + _VOTES] += votes[start : start + _VOTES]`"""
    before = load(builder, sums, first, _VOTES)
    more = builder.fpext(load(builder, votes, start, _VOTES), before.type)
    store(builder, builder.fadd(before, more), sums, first)


@jit
def _walk_rows(
    x: Any,
    features: Any,
    cuts: Any,
    places: Any,
    trees: Any,
    all_nodes: Any,
    sets: Any,
    votes: Any,
    leaf_width: int,
    first_targets: Any,
    aggregate: int,
    tops: Any,
    jumps: Any,
    out: Any,
) -> None:
    width, targets = u64(leaf_width), out.shape[1]
    stride = u64(targets if width == 1 else -(-targets // _VOTES) * _VOTES)
    bins = aligned_empty(max(len(features), 1) * TILE, all_nodes)
    sums, at = aligned_empty(TILE * np.intp(stride), out), aligned_empty(TILE, all_nodes)
    walking = np.empty(TILE, np.uint32)
    for first in range(0, len(x), TILE):
        count = min(TILE, len(x) - first)
        rows = u64(count)
        place_in_bins(x[first : first + count], features, cuts, places, bins, u64(TILE))
        for i in range(rows * stride):
            sums[i] = 0.0 if aggregate < _MIN else np.nan
        for t in range(len(trees)):
            nodes = all_nodes[4 * trees[t, NODE_BASE] :]
            for lane in range(0, count, forest_tops.LANES):
                cross(jumps, tops[t, FIRST_JUMP], tops[t, END_JUMP], tops[t, START], bins, at, lane)
            if not tops[t, IS_WHOLE]:
                _descend(nodes, sets, u64(trees[t, SET_BASE]), bins, at[:count], walking)

            base, target = u64(trees[t, LEAF_BASE]), u64(first_targets[t])
            if aggregate >= _MIN:
                for row in range(rows):
                    start = (base + _field(nodes, at[row], LOW)) * width
                    _combine(sums, row * stride + target, votes, start, width, aggregate)
            elif width == 1:
                for row in range(rows):
                    sums[row * stride + target] += votes[base + _field(nodes, at[row], LOW)]
            else:
                for k in range(u64(0), width, u64(_VOTES)):  # the excess lands in the padding
                    for row in range(rows):
                        start = (base + _field(nodes, at[row], LOW)) * width
                        _add_votes(sums, row * stride + k, votes, start + k)
        for row in range(rows):
            for k in range(u64(targets)):
                out[u64(first) + row, k] = sums[row * stride + k]


@jit
def _walk_trees(
    x: Any,
    features: Any,
    cuts: Any,
    places: Any,
    trees: Any,
    nodes: Any,
    sets: Any,
    votes: Any,
    leaf_width: int,
    first_targets: Any,
    aggregate: int,
    out: Any,
) -> None:
    total, width = u64(len(trees)), u64(leaf_width)
    bins = np.empty(max(len(features), 1), nodes.dtype)
    at, walking = np.empty(total, np.uint32), np.empty(total, np.uint32)
    for row in range(len(x)):
        place_in_bins(x[row : row + 1], features, cuts, places, bins, u64(1))
        for t in range(total):
            at[t], walking[t] = trees[t, NODE_BASE] + trees[t, ROOT], t
        left = total
        while left:
            for _ in range(3):
                for i in range(left):
                    t = u64(walking[i])
                    set_base = u64(trees[t, SET_BASE])
                    step = _step(nodes, sets, set_base, at[t], bins, u64(1), u64(0))
                    at[t] = u64(trees[t, NODE_BASE]) + step
            before, left = left, u64(0)
            for i in range(before):
                walking[left] = t = walking[i]
                left += _is_split(nodes, at[t])
        sums = out[row]
        for k in range(len(sums)):
            sums[k] = 0.0 if aggregate < _MIN else np.nan
        for t in range(total):
            leaf = u64(trees[t, LEAF_BASE]) + _field(nodes, at[t], LOW)
            if width == 1 and aggregate < _MIN:
                sums[u64(first_targets[t])] += votes[leaf]
            else:
                _combine(sums, u64(first_targets[t]), votes, leaf * width, width, aggregate)
