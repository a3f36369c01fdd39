"""Reduce every kind of split to one test on a small integer.

The thresholds that an ensemble compares a feature with cut the number line into *bins*. A row's
value is placed in its bin once, by a search; NaN is bin 0. After that, every comparison, in
float or double and with either rule for missing values, asks whether the bin lies in a range.
What is left over (set membership, or a chain of equality tests) asks for one bit of a set.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpurt.ml.keys import key_dtype, ordered
from gpurt.ml.trees import Mode, Trees, splits_among

_MAX_FOLDED_BINS = 8192  # past this, a set would take more room than the chain that it replaces
_MAX_SPARSENESS = 8  # possible ids for each one given; up to this, a table is faster than a sort


@dataclass(eq=False)
class BinnedSplits:
    features: np.ndarray  # the input columns that are used; a *slot* is a position in this
    cuts: np.ndarray  # for each slot in turn, the lowest key of each bin but bin 0
    cut_starts: np.ndarray  # where each slot's cuts start, and last their total
    # One entry for each split:
    slot: np.ndarray
    children: np.ndarray  # references: for a bin inside the range or set, and for one outside
    is_set: np.ndarray
    low: np.ndarray  # of the range; the range is empty where this is -1
    high: np.ndarray
    # One entry for each bin in a split's set:
    set_split: np.ndarray
    set_bin: np.ndarray

    @property
    def bins(self) -> np.ndarray:
        return np.diff(self.cut_starts) + 1


def bin_splits(trees: Trees, dtype: np.dtype) -> BinnedSplits:
    """The splits for inputs of `dtype`, which is float32 or float64."""
    mode, comparable = trees.mode, ~np.isnan(trees.threshold)
    # x > t is "not x <= t", unless t is NaN; x != t is "not x == t" even then.
    is_greater = mode == Mode.GT
    negated = ((is_greater | (mode == Mode.GTE)) & comparable) | (mode == Mode.NEQ)
    children, swapped = trees.children.copy(), np.flatnonzero(negated)
    children[swapped] = children[swapped, ::-1]
    nan_inside = trees.missing_is_true ^ negated

    ranged = np.flatnonzero((mode < Mode.EQ) & comparable)
    or_equal = is_greater | (mode == Mode.LEQ)
    ends = _first_key_past(trees.threshold[ranged], or_equal[ranged], dtype)
    owners, points = _points(trees, dtype)

    features, slot = _ranked(trees.feature)
    lowest = np.full(len(features), np.iinfo(key_dtype(dtype)).min + 1, key_dtype(dtype))
    slots = [slot[ranged], slot[owners], slot[owners], np.arange(len(features))]
    cuts, cut_starts, position = _sorted_cuts(slots, [ends, points, points + 1, lowest])

    low, high = np.full((2, len(mode)), -1)
    low[ranged], high[ranged] = ~nan_inside[ranged], position[: len(ranged)]
    is_set = low < 0
    with_nan = np.flatnonzero(is_set & nan_inside)
    set_split = np.concatenate([owners, with_nan])
    set_bin = np.concatenate([position[len(ranged) :][: len(owners)] + 1, np.zeros_like(with_nan)])

    splits = BinnedSplits(
        features, cuts, cut_starts, slot, children, is_set, low, high, set_split, set_bin
    )
    if is_set.any():
        _fold_chains(splits, trees.roots)
        _demote_small_sets(splits)
    return splits


def _first_key_past(threshold: np.ndarray, or_equal: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The lowest key that fails `x < threshold` (or `<=`). A threshold may lie between two keys."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(dtype)
    return ordered(nearest) + np.where(or_equal, nearest <= threshold, nearest < threshold)


def _points(trees: Trees, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The keys that splits test for equality, and the split that tests for each."""
    equalities = np.flatnonzero((trees.mode == Mode.EQ) | (trees.mode == Mode.NEQ))
    owners = np.concatenate([equalities, trees.member_split])
    values = np.concatenate([trees.threshold[equalities], trees.member_value])
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
    possible = nearest == values
    return owners[possible], ordered(nearest[possible])


def _sorted_cuts(
    slots: list[np.ndarray], keys: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's distinct cuts, where they start, and each given cut's position in its slot."""
    slot, count = np.concatenate(slots), len(slots[-1])
    distinct, rank = np.unique(np.concatenate(keys), return_inverse=True)
    stride = max(len(distinct), 1)
    pairs, position = _ranked(slot * stride + rank)
    starts = np.searchsorted(pairs // stride, np.arange(count + 1))
    return distinct[pairs % stride], starts, position - starts[slot]


def _ranked(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, none of them negative, in order; and the place of each id among them."""
    end = int(ids.max(initial=0)) + 1
    if end > _MAX_SPARSENESS * len(ids):
        return np.unique(ids, return_inverse=True)
    is_used, place = np.zeros(end, bool), np.empty(end, np.int64)
    is_used[ids] = True
    distinct = np.flatnonzero(is_used)
    place[distinct] = np.arange(len(distinct))
    return distinct, place[ids]


def _fold_chains(splits: BinnedSplits, roots: np.ndarray) -> None:
    """Converters write `x in {a, b, c}` as a chain of tests that share a child. Make it one."""
    count, (inside, outside) = len(splits.slot), splits.children.T
    references = np.concatenate([splits.children.ravel(), roots])
    parents = np.bincount(splits_among(references), minlength=count)
    foldable = splits.is_set & (splits.bins[splits.slot] <= _MAX_FOLDED_BINS)

    upper = np.flatnonzero(foldable & (outside >= 0))
    lower = outside[upper]
    alike = (splits.slot[lower] == splits.slot[upper]) & (inside[lower] == inside[upper])
    linked = foldable[lower] & alike & (parents[lower] == 1)
    upper, lower = upper[linked], lower[linked]

    head = np.arange(count)
    head[lower] = upper
    while not np.array_equal(head, further := head[head]):
        head = further
    tails = np.setdiff1d(lower, upper, assume_unique=True)
    splits.children[head[tails], 1] = outside[tails]
    splits.children[lower] = -1  # nothing leads to these any more
    splits.set_split = head[splits.set_split]


def _demote_small_sets(splits: BinnedSplits) -> None:
    """A set of one bin, or of none, is a range."""
    sizes = np.bincount(splits.set_split, minlength=len(splits.slot))
    alone = sizes[splits.set_split] == 1
    owners = splits.set_split[alone]
    splits.low[owners] = splits.high[owners] = splits.set_bin[alone]
    splits.is_set = sizes > 1
    splits.set_split, splits.set_bin = splits.set_split[~alone], splits.set_bin[~alone]
