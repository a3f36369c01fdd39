"""Take every row through every tree, a level at a time; `ml/forest.py` describes the format."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.ml.forest import Forest
from gpurt.ml.keys import ordered
from gpurt.ml.scoring import Aggregate


def prepare(xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
    return lambda x: _combine(forest, _walk(forest, _bins(forest, x)))[None]


def _bins(forest: Forest, x: Array) -> Array:
    keys, starts = ordered(x[:, forest.features]), forest.cut_starts.tolist()
    bins = np.zeros((len(x), max(len(forest.features), 1)), forest.nodes.dtype)
    for slot, column in enumerate(keys.T):
        bins[:, slot] = forest.cuts[starts[slot] : starts[slot + 1]].searchsorted(column, "right")
    return bins


def _walk(forest: Forest, bins: Array) -> Array:
    """The leaf that each row reaches in each tree."""
    node_base, root, leaf_base, set_base = forest.trees.T.astype(np.intp)
    marks_leaf = np.iinfo(forest.nodes.dtype).max
    leaves = np.empty((len(bins), len(root)), np.intp)
    row, tree = np.indices(leaves.shape).reshape(2, -1)
    at = root[tree]
    while len(at):
        slot, low, span, child = forest.nodes.take(node_base[tree] + at, axis=0).T
        value = bins.take(row * bins.shape[1] + slot)
        outside = value - low > span
        if len(i := np.flatnonzero(span == marks_leaf - 1)):
            words = forest.sets[set_base[tree[i]] + low[i] + value[i] // 32]
            outside[i] = words >> value[i] % 32 & 1 == 0
        at = child + outside
        if len(i := np.flatnonzero(span == marks_leaf)):
            leaves[row[i], tree[i]] = low[i]
            row, tree, at = (x[span != marks_leaf] for x in (row, tree, at))
    return leaves + leaf_base


def _combine(forest: Forest, leaves: Array) -> Array:
    """`at` takes the votes one by one, so each sum is made in the order of the trees."""
    combine = {Aggregate.MIN: np.fmin, Aggregate.MAX: np.fmax}.get(forest.aggregate, np.add)
    raw = np.full((len(leaves), forest.targets), 0.0 if combine is np.add else np.nan)
    firsts = np.arange(len(leaves))[:, None] * forest.targets + forest.first_targets
    cells = firsts[:, :, None] + np.arange(forest.leaves.shape[1])
    combine.at(raw.reshape(-1), cells.ravel(), forest.leaves[leaves].astype(np.float64).ravel())
    return raw
