"""The nodes that a forest's roots lead to, with what SHAP needs to know of the path to each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpurt.errors import ModelError
from gpurt.ml.splits import BinnedSplits


@dataclass(frozen=True, eq=False)
class Paths:
    """Nodes are numbered level by level, the roots first, and siblings are neighbours."""

    levels: list[np.ndarray]  # the splits at each depth
    # One entry for each node:
    reference: np.ndarray  # as in `Trees`
    tree: np.ndarray
    child: np.ndarray  # the first of its two; -1 in a leaf
    share: np.ndarray  # of its parent's cover
    # These speak of the splits above a split that test the same feature:
    earlier: np.ndarray  # the child of the nearest by which the path goes on, or -1 if none does
    passing: np.ndarray  # the product of the path's shares at them all


def trace(
    roots: np.ndarray, splits: BinnedSplits, split_cover: np.ndarray, leaf_cover: np.ndarray
) -> Paths:
    """For true trees, in which no node has two parents."""
    found, levels, count = [roots], [], 0
    while len(level := np.flatnonzero(found[-1] >= 0)):
        levels.append(count + level)
        count += len(found[-1])
        found.append(splits.children[found[-1][level]].ravel())
    reference = np.concatenate(found)
    inner = np.flatnonzero(reference >= 0)
    parent = np.concatenate([np.full(len(roots), -1), inner.repeat(2)])
    child, slot = np.full((2, len(reference)), -1)
    child[inner], slot[inner] = np.arange(len(roots), len(child), 2), splits.slot[reference[inner]]

    share = _shares(np.concatenate([split_cover, leaf_cover[::-1]])[reference], parent)
    earlier = _earlier(parent, slot)
    tree, passing = np.arange(len(reference)), np.ones(len(reference))
    for level in levels:
        tree[child[level]] = tree[child[level] + 1] = tree[level]
        again = level[earlier[level] >= 0]
        passing[again] = passing[parent[earlier[again]]] * share[earlier[again]]
    return Paths(levels, reference, tree, child, share, earlier, passing)


def _shares(cover: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """A split that no training row reached has no better guess than halves."""
    if (wrong := cover[~(np.isfinite(cover) & (cover >= 0))]).size:
        raise ModelError(f"a tree node's cover is {wrong[0]}, so its SHAP values are undefined")
    above = cover[parent].astype(np.float64)
    with np.errstate(over="ignore"):
        share = np.divide(cover, above, out=np.full(len(cover), 0.5), where=above > 0)
    return np.where(parent < 0, 1.0, share)


def _earlier(parent: np.ndarray, slot: np.ndarray) -> np.ndarray:
    """All the splits climb together, each until it meets its own feature or a root."""
    earlier = np.full(len(parent), -1)
    climbers = at = np.flatnonzero((slot >= 0) & (parent >= 0))
    while len(climbers):
        above = parent[at]
        met = slot[above] == slot[climbers]
        earlier[climbers[met]] = at[met]
        goes_on = ~met & (parent[above] >= 0)
        climbers, at = climbers[goes_on], above[goes_on]
    return earlier
