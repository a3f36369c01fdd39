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
    order, owner, joined = _breadth_first(trees.roots, splits.children)
    # Trees that share splits with each other are laid out as one.
    tree_group = np.zeros(count, np.int64) if joined else np.arange(count)
    split_group = tree_group[owner]
    order = order[np.argsort(split_group, kind="stable")]

    # A group's nodes are its roots, and then a pair for each split.
    roots, pairs = (np.bincount(group, minlength=count) for group in (tree_group, split_group))
    sizes, split_base = roots + 2 * pairs, _starts(pairs)
    node_base, below = _starts(sizes), splits.children.take(order, axis=0).ravel()
    reference = np.insert(below, 2 * split_base[tree_group], trees.roots)
    child = np.arange(0, 2 * len(order), 2) + (roots - 2 * split_base).repeat(pairs)

    leaf = np.flatnonzero(reference < 0)
    leaf_base = np.searchsorted(leaf, node_base)
    leaf_counts = np.diff(leaf_base, append=len(leaf))
    words = (-(-splits.bins // 32))[splits.slot[order]] * splits.is_set[order]
    set_starts = _starts(np.append(words, 0))
    set_base = set_starts[split_base]
    set_index = set_starts[:-1] - set_base.repeat(pairs)
    largest = max(x.max(initial=0) for x in (sizes - 1, set_index, splits.bins, splits.slot))
    field: np.dtype = np.dtype(np.uint16 if largest < 2**16 - 3 else np.uint32)

    nodes = _records(splits, order, child, set_index, field).take(reference.clip(-1), axis=0)
    nodes[:, LOW][leaf] = np.arange(len(leaf)) - leaf_base.repeat(leaf_counts)
    nodes[:, CHILD][leaf] = leaf - node_base.repeat(leaf_counts)

    leaf_group = np.arange(count).repeat(leaf_counts)
    leaves, target = leaf_table(trees, ~reference[leaf], leaf_group, aggregate)
    root = np.arange(count) - tree_group
    table = node_base[tree_group], root, leaf_base[tree_group], set_base[tree_group]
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


def _breadth_first(roots: np.ndarray, children: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The splits that a root leads to, by depth; such a root for each; and whether any has two."""
    owner = np.full(len(children), -1)

    def claim(references: np.ndarray, claimants: np.ndarray) -> bool:
        """Whether any of these splits is contested."""
        at = np.flatnonzero(references >= 0)
        claimed, claimants = references[at], claimants[at]
        before, owner[claimed] = owner[claimed], claimants
        return bool((((before >= 0) & (before != claimants)) | (owner[claimed] != claimants)).any())

    reached, joined = [np.zeros(0, np.int64)], claim(roots, np.arange(len(roots)))
    for level in levels(children):
        reached.append(level := level[owner[level] >= 0])
        joined |= claim(children.take(level, axis=0).ravel(), owner[level].repeat(2))
    order = np.concatenate(reached)
    return order, owner[order], joined


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _records(
    splits: BinnedSplits, order: np.ndarray, child: np.ndarray, sets: np.ndarray, field: np.dtype
) -> np.ndarray:
    """The node of each split, and last what all leaves' nodes have in common."""
    records = np.zeros((len(splits.slot) + 1, 4), field)
    records[-1, SPAN] = np.iinfo(field).max
    slot, low, span, first_child = records[:-1].T
    slot[:], span[:], first_child[order] = splits.slot, splits.high - splits.low, child
    low[:] = splits.low  # an empty range's -1 wraps to a bin that no feature has
    at = np.flatnonzero(splits.is_set[order])
    low[order[at]], span[order[at]] = sets[at], np.iinfo(field).max - 1
    return records


def set_words(splits: BinnedSplits, order: np.ndarray, words: np.ndarray) -> np.ndarray:
    check_size("sets", 4 * int(words.sum()))
    start, at = np.full(len(splits.slot), -1), np.flatnonzero(words > 0)
    start[order[at]] = _starts(words[at])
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

    first = last = np.zeros(len(trees.roots), np.int64)
    if trees.targets > 1:
        first, last = extreme(np.minimum, trees.targets - 1), extreme(np.maximum, 0)
    one_each = bool((first >= last).all())  # as boosters make them: a tree for each class
    width = 1 if one_each else trees.targets
    check_size("leaves", 8 * width * max(trees.leaves, len(leaf)))

    combine = {Aggregate.MIN: np.fmin, Aggregate.MAX: np.fmax}.get(aggregate, np.add)
    table = np.full(trees.leaves * width, 0.0 if combine is np.add else np.nan)
    cells = trees.vote_leaf if one_each else trees.vote_leaf * width + trees.vote_target
    combine.at(table, cells, trees.vote_weight.astype(np.float64))
    dtype = np.float64 if trees.vote_weight.dtype == np.float64 else np.float32
    rows = table.astype(dtype).reshape(-1, width).take(leaf, axis=0)
    return rows, first if one_each else 0 * first


def check_size(what: str, nbytes: int) -> None:
    if nbytes > limits.MAX_LOAD_BYTES:
        size, limit = nbytes >> 30, limits.MAX_LOAD_BYTES >> 30
        raise ModelError(f"the trees' {what} would take {size} GB, over the limit of {limit} GB")
