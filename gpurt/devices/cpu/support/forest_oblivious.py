"""Score trees that have one test for each level, as CatBoost's do.

No path has to be followed: the answers to a tree's tests are the bits of its leaf's number, and
vector registers collect them for a whole tile of rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpurt.devices.cpu.support.forest_bins import place_in_bins
from gpurt.devices.cpu.support.jit import jit, u64
from gpurt.devices.cpu.support.llvm import aligned_empty, broadcast, intrinsic, load, store
from gpurt.devices.cpu.support.search import TILE
from gpurt.ml.forest import CHILD, LEAF_BASE, LOW, NODE_BASE, ROOT, SPAN, Forest
from gpurt.ml.scoring import Aggregate

_AT_ONCE = 4  # trees whose votes are added in one pass over the rows
_VOTES = 4  # of a leaf, that are added at once
_LANES = 128  # rows whose leaves are numbered together
_MAX_DEPTH = 16  # a leaf's number has 16 bits
_MAX_GROWTH = 4  # leaves once the trees are filled out to one depth, for each real one
_ALWAYS = 0, 0, 2**16 - 1  # the slot, low and span of a test that any bin passes


def plan(forest: Forest) -> tuple[np.ndarray, np.ndarray] | None:
    """`[trees, levels, 3]` tests and `[trees, leaves, votes]`, or None if the trees do not suit."""
    sums_all = forest.aggregate < Aggregate.MIN and forest.leaves.shape[1] == forest.targets
    if not sums_all or forest.sets.size or forest.nodes.dtype != np.uint16:
        return None
    bases, levels = forest.trees[:, [NODE_BASE]], list[np.ndarray]()
    at = bases + forest.trees[:, [ROOT]]
    while not (is_leaf := (nodes := forest.nodes[at])[..., [SPAN]] == _ALWAYS[-1]).all():
        tests = np.where(is_leaf, np.array(_ALWAYS, np.uint16), nodes[..., :CHILD])
        is_too_large = len(levels) == _MAX_DEPTH or 2 * at.size > _MAX_GROWTH * len(forest.leaves)
        if is_too_large or (tests != tests[:, :1]).any():
            return None
        levels.append(tests[:, 0])
        at = (bases[..., None] + nodes[..., [CHILD]] + ~is_leaf * [0, 1]).reshape(len(at), -1)
    if not levels:
        return None

    votes = forest.leaves[forest.trees[:, [LEAF_BASE]] + nodes[..., LOW]].astype(np.float64)
    blank_trees, blank_votes = -len(at) % _AT_ONCE, -forest.targets % _VOTES * (forest.targets > 1)
    return (
        np.pad(np.stack(levels, axis=1), [(0, blank_trees), (0, 0), (0, 0)]),
        np.pad(votes, [(0, blank_trees), (0, 0), (0, blank_votes)]),
    )


@jit
def walk_rows(
    x: Any, features: Any, cuts: Any, places: Any, tests: Any, leaves: Any, out: Any
) -> None:
    (count, depth, _), votes = tests.shape, leaves.reshape(-1)
    width, per_tree = u64(leaves.shape[2]), u64(leaves[0].size)
    bins, found = aligned_empty(len(features) * TILE, tests), aligned_empty(_AT_ONCE * TILE, tests)
    sums = aligned_empty(TILE * leaves.shape[2], out)
    for first in range(0, len(x), TILE):
        rows = min(TILE, len(x) - first)
        place_in_bins(x[first : first + rows], features, cuts, places, bins, u64(TILE))
        for i in range(u64(rows) * width):
            sums[i] = 0.0
        for tree in range(0, count, _AT_ONCE):
            for i in range(_AT_ONCE):
                for row in range(0, rows, _LANES):
                    _find_leaves(tests, tree + i, depth, bins, row, found, i * TILE + row)
            for k in range(u64(0), width, u64(_VOTES)):
                own_sums, own_votes = sums[k:], votes[u64(tree) * per_tree + k :]
                if width == 1:
                    for row in range(u64(rows)):
                        _add_one(own_sums, own_votes, per_tree, found, row, u64(1))
                else:
                    for row in range(u64(rows)):
                        _add_several(own_sums, own_votes, per_tree, found, row, width)
        for row in range(u64(rows)):
            for k in range(u64(out.shape[1])):
                out[u64(first) + row, k] = sums[row * width + k]


@intrinsic(
    lambda tests, tree, depth, bins, row, found, at: types.void(
        tests, types.intp, types.intp, bins, types.intp, found, types.intp
    )
)
def _find_leaves(
    builder: Any, tests: Any, tree: Any, depth: Any, bins: Any, row: Any, found: Any, at: Any
) -> None:
    """Set _LANES of `found`, from `at` on, to the leaves of the rows from `row` on."""
    index, vector = row.type, ir.VectorType(bins.type.pointee, _LANES)
    number = cgutils.alloca_once_value(builder, vector(None))
    with cgutils.for_range(builder, depth) as loop:
        level = builder.add(builder.mul(tree, depth), loop.index)
        test = builder.gep(tests, [builder.mul(level, index(3))])
        slot, low, span = (builder.load(builder.gep(test, [index(i)])) for i in range(3))
        column = builder.mul(builder.zext(slot, index), index(TILE))
        value = load(builder, bins, builder.add(column, row), _LANES)
        offset = builder.sub(value, broadcast(builder, low, _LANES))
        outside = builder.icmp_unsigned(">", offset, broadcast(builder, span, _LANES))
        doubled = builder.add(before := builder.load(number), before)
        builder.store(builder.select(outside, builder.add(doubled, vector(1)), doubled), number)
    store(builder, builder.load(number), found, at)


def _adder(lanes: int) -> Any:
    @intrinsic(lambda *given: types.void(*given))
    def add(
        builder: Any, sums: Any, votes: Any, per_tree: Any, found: Any, row: Any, width: Any
    ) -> None:
        """Add `lanes` votes of the leaves that were found for a row to its sums.

        They go in the trees' order, so that a row's sum is the same in a batch of any size.
        """
        index, own = row.type, builder.mul(row, width)
        total = load(builder, sums, own, lanes)
        for tree in range(_AT_ONCE):
            leaf = builder.load(builder.gep(found, [builder.add(row, index(tree * TILE))]))
            leaves = builder.gep(votes, [builder.mul(per_tree, index(tree))])
            vote = load(builder, leaves, builder.mul(builder.zext(leaf, index), width), lanes)
            total = builder.fadd(total, vote)
        store(builder, total, sums, own)

    return add


_add_one, _add_several = _adder(1), _adder(_VOTES)
