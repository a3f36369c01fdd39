"""Lay a forest's trees out for the GPU; `kernels_cuda/trees.cuh` walks them.

Trees are filled out to complete ones where that wastes little. A node is then a test of 4 bytes,
with no children to name and no leaf to look out for. Any others keep their linked nodes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpurt.devices.cuda.support.launch import c_type
from gpurt.ml.forest import CHILD, LEAF_BASE, LOW, NODE_BASE, ROOT, SLOT, SPAN, Forest

_BIN_BITS, _SLOT_BITS = 12, 8  # of a complete tree's test
_MAX_GROWTH = 8  # leaves of the complete trees, for each real one
_MAX_COMPLETE_BYTES = 64 << 20
_MAX_AT_ONCE = 4  # trees for a thread; more would cost registers that are better spent on warps
_DEEPEST_SORTED = 64
_REVERSED_BITS = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


class Layout(NamedTuple):
    name: str  # of the C++ type that walks it
    fields: list[np.ndarray | int]  # of that type
    leaves: np.ndarray  # the forest's leaf wherever a walk can end; one past its last is blank
    at_once: int  # trees that a thread walks together
    starts: np.ndarray  # of each target's trees, or of all if they vote for all; and last the end


def lay_out(forest: Forest) -> Layout:
    by_target = forest.leaves.shape[1] == 1
    counts = np.bincount(forest.first_targets, minlength=forest.targets if by_target else 1)
    at_once = min(1 << max(int(counts.max()).bit_length() - 1, 0), _MAX_AT_ONCE)
    starts = np.append(0, np.cumsum(counts + -counts % at_once))

    # Trees that go together are of one depth where possible. The places left over get a blank
    # tree: a lone leaf, the last of the nodes.
    depths = _depths(forest)
    blank = np.array([[0, 0, np.iinfo(forest.nodes.dtype).max, 0]], forest.nodes.dtype)
    nodes = np.concatenate([forest.nodes, blank])
    trees = np.tile([len(forest.nodes), 0, len(forest.leaves), 0], (starts[-1], 1))
    places = np.arange(len(depths)) + (starts[:-1] - np.cumsum(counts) + counts).repeat(counts)
    trees[places] = forest.trees[np.lexsort((depths, forest.first_targets))]

    depth = int(depths.max(initial=0))
    if _suits_complete_trees(forest, len(trees), depth):
        return Layout(*_complete(trees, nodes, depth, at_once), at_once, starts)
    name = f"Linked<{c_type(nodes.dtype)}, {str(forest.sets.size > 0).lower()}>"
    nodes[:, SPAN] = ~nodes[:, SPAN]
    outside = _REVERSED_BITS[~forest.sets.byteswap().view(np.uint8)]
    fields = [trees.astype(np.uint32), nodes[:, [LOW, SLOT, CHILD, SPAN]], outside]
    return Layout(name, [*fields], np.arange(len(forest.leaves) + 1), at_once, starts)


def _depths(forest: Forest) -> np.ndarray:
    """The most splits on a path through each tree, up to _DEEPEST_SORTED."""
    nodes, bases = forest.nodes, np.unique(forest.trees[:, NODE_BASE])
    first_child = nodes[:, CHILD] + bases.repeat(np.diff(bases, append=len(nodes)))
    heights = np.zeros(len(nodes), np.int64)
    tall = np.flatnonzero(nodes[:, SPAN] != np.iinfo(nodes.dtype).max)
    for height in range(1, _DEEPEST_SORTED + 1):
        heights[tall], below = height, first_child[tall]
        tall = tall[np.maximum(heights[below], heights[below + 1]) == height]
    return heights[forest.trees[:, NODE_BASE] + forest.trees[:, ROOT]]


def _suits_complete_trees(forest: Forest, count: int, depth: int) -> bool:
    leaves = count << depth
    return (
        not forest.sets.size
        and len(forest.features) <= 2**_SLOT_BITS
        and np.diff(forest.cut_starts).max(initial=0) < 2**_BIN_BITS - 1
        and leaves <= _MAX_GROWTH * len(forest.leaves)
        and leaves * (4 + forest.leaves[:1].nbytes) <= _MAX_COMPLETE_BYTES
    )


def _complete(
    trees: np.ndarray, nodes: np.ndarray, depth: int, at_once: int
) -> tuple[str, list[np.ndarray | int], np.ndarray]:
    """Below a leaf that comes early, every test is 0, which holds for any bin."""
    bases, levels = trees[:, [NODE_BASE]], []
    at = bases + trees[:, [ROOT]]
    for _ in range(depth):
        slot, low, span, child = np.moveaxis(nodes[at].astype(np.int64), -1, 0)
        is_leaf = span == np.iinfo(nodes.dtype).max
        tests = (~span << _SLOT_BITS | slot) << _BIN_BITS | -low % 2**_BIN_BITS
        levels.append(np.where(is_leaf, 0, tests).astype(np.uint32))
        below = np.where(is_leaf[..., None], at[..., None], (bases + child)[..., None] + [0, 1])
        at = below.reshape(len(trees), 2 * at.shape[1])
    leaves = (trees[:, [LEAF_BASE]] + nodes[at, LOW]).ravel()

    if oblivious := depth > 0 and all((level == level[:, :1]).all() for level in levels):
        together = [level[:, 0].reshape(-1, at_once) for level in levels]
        table = np.stack(together, axis=1)
    else:
        table = np.concatenate([np.zeros(len(trees), np.uint32), *map(np.ravel, levels)])
    return f"Complete<{depth}, {str(oblivious).lower()}>", [table, len(trees)], leaves
