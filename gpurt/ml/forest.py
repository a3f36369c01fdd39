"""The packed form of a tree ensemble, which the CPU and the GPU both walk.

A node is four unsigned fields, 16 bits each where that is enough: `slot, low, span, child`. A row
goes on to node `child` if `bin[slot] - low <= span` (wrapping), and to `child + 1` if not. With M
for a field's largest value:

- `span == M` marks a leaf. Its test always holds and `child` is the node itself, so walking past
  a leaf is harmless; `low` is its row in `leaves`.
- `span == M - 1` marks a set. The row goes to `child` if bit `bin` is set in the words at `low`.

Every split owns the pair of nodes that hold its children, so a child that several splits share is
a copy of one node, never of a subtree. All three indices count from the bases in `trees`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpurt import limits
from gpurt.errors import ModelError
from gpurt.ml.scoring import Aggregate
from gpurt.ml.splits import BinnedSplits, bin_splits
from gpurt.ml.trees import Trees, levels

SLOT, LOW, SPAN, CHILD = range(4)  # the columns of `Forest.nodes`
NODE_BASE, ROOT, LEAF_BASE, SET_BASE = range(4)  # and of `Forest.trees`


@dataclass(frozen=True, eq=False)
class Forest:
    features: np.ndarray  # int32; these three are as in `BinnedSplits`
    cuts: np.ndarray
    cut_starts: np.ndarray  # int32
    nodes: np.ndarray  # [nodes, 4] uint16 or uint32
    sets: np.ndarray  # uint32; empty if no split needs one
    leaves: np.ndarray  # [leaves, targets], or [leaves, 1] if each tree votes for one target
    trees: np.ndarray  # [trees, 4] int32, in the order of their targets
    first_targets: np.ndarray  # int32; what the first column of each tree's leaves votes for
    targets: int
    aggregate: Aggregate


def pack(trees: Trees, dtype: np.dtype, aggregate: Aggregate) -> Forest:
    """The ensemble for inputs of `dtype`, which is float32 or float64."""
    splits, count = bin_splits(trees, dtype), len(trees.roots)
    order, owner = _breadth_first(trees.roots, splits.children)
    # Trees that share splits with each other are laid out as one.
    joined = _shares_splits(trees.roots, splits.children, order, owner)
    tree_group = np.zeros(count, np.int64) if joined else np.arange(count)
    order = order[np.argsort(tree_group[owner[order]], kind="stable")]
    split_group = tree_group[owner[order]]

    # A group's nodes are its roots, and then a pair for each split.
    node_group = np.concatenate([tree_group, np.repeat(split_group, 2)])
    layout = np.argsort(node_group, kind="stable")
    reference = np.concatenate([trees.roots, splits.children[order].ravel()])[layout]
    node_group = node_group[layout]
    node_base, index = _relative(np.ones(len(layout), np.int64), node_group, count)
    placed = np.empty_like(index)
    placed[layout] = index

    is_leaf = reference < 0
    leaf_base, leaf_index = _relative(is_leaf, node_group, count)
    words = np.where(splits.is_set, -(-splits.bins[splits.slot] // 32), 0)[order]
    set_base, set_index = _relative(words, split_group, count)
    largest = max(values.max(initial=0) for values in (index, set_index, splits.bins, splits.slot))
    field: np.dtype = np.dtype(np.uint16 if largest < 2**16 - 3 else np.uint32)

    nodes = np.empty((len(layout), 4), field)
    records = _split_records(splits, order, placed[count::2], set_index, field)
    nodes[~is_leaf] = records[reference[~is_leaf]]
    nodes[is_leaf] = 0, 0, np.iinfo(field).max, 0
    nodes[is_leaf, LOW], nodes[is_leaf, CHILD] = leaf_index[is_leaf], index[is_leaf]

    leaves, target = leaf_table(trees, ~reference[is_leaf], node_group[is_leaf], aggregate)
    table = node_base[tree_group], placed[:count], leaf_base[tree_group], set_base[tree_group]
    by_target = np.argsort(target[tree_group], kind="stable")
    return Forest(
        features=splits.features.astype(np.int32),
        cuts=splits.cuts,
        cut_starts=splits.cut_starts.astype(np.int32),
        nodes=nodes,
        sets=set_words(splits, order, words),
        leaves=leaves,
        trees=np.stack(table, axis=1)[by_target].astype(np.int32),
        first_targets=target[tree_group][by_target].astype(np.int32),
        targets=trees.targets,
        aggregate=aggregate,
    )


def _breadth_first(roots: np.ndarray, children: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The splits that a root leads to, by depth; and for every split, such a root."""
    owner = np.full(len(children), -1)
    owner[roots[roots >= 0]] = np.flatnonzero(roots >= 0)
    reached = [np.zeros(0, np.int64)]
    for level in levels(children):
        level = level[owner[level] >= 0]
        reached.append(level)
        below = children[level].ravel()
        owner[below[below >= 0]] = np.repeat(owner[level], 2)[below >= 0]
    return np.concatenate(reached), owner


def _shares_splits(
    roots: np.ndarray, children: np.ndarray, order: np.ndarray, owner: np.ndarray
) -> bool:
    below = np.concatenate([roots, children[order].ravel()])
    above = np.concatenate([np.arange(len(roots)), np.repeat(owner[order], 2)])
    return bool((owner[below[below >= 0]] != above[below >= 0]).any())


def _relative(sizes: np.ndarray, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """For items laid end to end by group: where each group starts, and each item within its own."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    bases = offsets[np.searchsorted(group, np.arange(groups))]
    return bases, offsets[:-1] - bases[group]


def _split_records(
    splits: BinnedSplits, order: np.ndarray, pairs: np.ndarray, sets: np.ndarray, field: np.dtype
) -> np.ndarray:
    records = np.zeros((len(splits.slot), 4), field)
    records[:, SLOT] = splits.slot
    records[:, LOW] = splits.low  # an empty range's -1 wraps to a bin that no feature has
    records[:, SPAN] = np.where(splits.is_set, np.iinfo(field).max - 1, splits.high - splits.low)
    records[order, CHILD] = pairs
    records[order[splits.is_set[order]], LOW] = sets[splits.is_set[order]]
    return records


def set_words(splits: BinnedSplits, order: np.ndarray, words: np.ndarray) -> np.ndarray:
    check_size("sets", 4 * int(words.sum()))
    start = np.full(len(splits.slot), -1)
    start[order] = np.cumsum(words) - words
    used = start[splits.set_split] >= 0
    owners, bins = splits.set_split[used], splits.set_bin[used]
    sets = np.zeros(words.sum(), np.uint32)
    np.bitwise_or.at(sets, start[owners] + bins // 32, (1 << bins % 32).astype(np.uint32))
    return sets


def leaf_table(
    trees: Trees, leaf: np.ndarray, group: np.ndarray, aggregate: Aggregate
) -> tuple[np.ndarray, np.ndarray]:
    """A row of weights for each of `leaf`, and the first target that each group votes for."""

    def extreme(ufunc: np.ufunc, start: int) -> np.ndarray:
        by_leaf, by_group = np.full(trees.leaves, start), np.full(len(trees.roots), start)
        ufunc.at(by_leaf, trees.vote_leaf, trees.vote_target)
        ufunc.at(by_group, group, by_leaf[leaf])
        return by_group

    first, last = extreme(np.minimum, trees.targets - 1), extreme(np.maximum, 0)
    one_each = bool((first >= last).all())  # as boosters make them: a tree for each class
    width = 1 if one_each else trees.targets
    check_size("leaves", 8 * width * max(trees.leaves, len(leaf)))

    combine = {Aggregate.MIN: np.fmin, Aggregate.MAX: np.fmax}.get(aggregate, np.add)
    table = np.full(trees.leaves * width, 0.0 if combine is np.add else np.nan)
    cells = trees.vote_leaf * width + (0 if one_each else trees.vote_target)
    combine.at(table, cells, trees.vote_weight.astype(np.float64))
    dtype = np.float64 if trees.vote_weight.dtype == np.float64 else np.float32
    return table.astype(dtype).reshape(-1, width)[leaf], first if one_each else 0 * first


def check_size(what: str, nbytes: int) -> None:
    if nbytes > limits.MAX_LOAD_BYTES:
        size, limit = nbytes >> 30, limits.MAX_LOAD_BYTES >> 30
        raise ModelError(f"the trees' {what} would take {size} GB, over the limit of {limit} GB")
