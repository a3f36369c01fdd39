"""CatBoost's two ways of storing trees, as plain nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpurt.errors import ModelError
from gpurt.importers.catboost.cbm import Cbm, StoredTrees
from gpurt.importers.catboost.features import Features
from gpurt.importers.native.ensembles import Ensemble, Nodes
from gpurt.ml.trees import check_range

_MAX_DEPTH = 32  # of an oblivious tree; CatBoost stops at 16


class _Shape(NamedTuple):
    """The trees with a node for each split and each leaf."""

    sizes: np.ndarray
    children: np.ndarray  # [nodes, 2]: if false, and if true; -1 in a leaf
    splits: np.ndarray  # the test of each node that has children
    leaves: np.ndarray  # the row of values of each that has none


def ensemble_of(model: Cbm, features: Features) -> Ensemble:
    stored, dimension = model.trees, model.dimension
    ends = np.cumsum(stored.sizes)
    is_packed = np.array_equal(stored.starts, ends - stored.sizes) and (stored.sizes >= 0).all()
    if not is_packed or stored.sizes.sum() != len(stored.splits):
        raise ModelError("its trees' sizes do not match their splits")
    if len(stored.values) % dimension:
        raise ModelError(f"it has {len(stored.values)} leaf values for {dimension} outputs")
    values = stored.values.reshape(-1, dimension)
    shape = _asymmetric(stored, dimension) if len(stored.steps) else _oblivious(stored, len(values))
    check_range("a tree's split", shape.splits, len(features.splits.column))
    check_range("a tree's leaf", shape.leaves, len(values))
    if len(shape.leaves) > len(values):
        raise ModelError(f"its trees have {len(shape.leaves)} leaves, and values for {len(values)}")

    is_split = shape.children[:, 0] >= 0
    column, mode, threshold, true_of_nan = (
        _spread(field[shape.splits], is_split) for field in features.splits
    )
    tree = np.repeat(np.arange(len(shape.sizes)), shape.sizes)[~is_split]
    first_leaf = np.full(len(shape.sizes), len(values))
    np.minimum.at(first_leaf, tree, shape.leaves)
    with np.errstate(all="ignore"):
        scaled = values[shape.leaves] * model.scale
    nodes = Nodes(
        sizes=shape.sizes,
        first_target=np.zeros_like(shape.sizes),
        left=shape.children[:, 1],
        right=shape.children[:, 0],
        feature=column,
        mode=mode,
        threshold=threshold,
        missing_goes_left=true_of_nan,
        value=_spread(scaled, ~is_split),
        number=_spread(shape.leaves - first_leaf[tree], ~is_split),
    )
    return Ensemble.of(nodes, features.columns, dimension)


def _spread(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    spread = np.zeros((len(where), *values.shape[1:]), values.dtype)
    spread[where] = values
    return spread


def _within(sizes: np.ndarray) -> np.ndarray:
    """Each node's place in its own tree."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _oblivious(stored: StoredTrees, leaves: int) -> _Shape:
    """Split `i` gives bit `i` of a leaf's number, so the last goes on top."""
    check_range("a tree's depth", stored.sizes, _MAX_DEPTH)
    if (needed := int((1 << stored.sizes).sum())) != leaves:
        raise ModelError(f"its trees have {needed} leaves, and values for {leaves}")
    sizes = (2 << stored.sizes) - 1
    node = _within(sizes)
    is_split = node < np.repeat(sizes // 2, sizes)
    children = np.where(is_split[:, None], 2 * node[:, None] + [1, 2], -1)
    _, level = np.frexp(node[is_split] + 1)  # from 1
    ends = np.repeat(stored.starts + stored.sizes, sizes // 2)
    return _Shape(sizes, children, stored.splits[ends - level], np.arange(leaves))


def _asymmetric(stored: StoredTrees, dimension: int) -> _Shape:
    """A step of 0 ends on a node's own value. If the other does not, that gets the next node."""
    count, stops = len(stored.splits), stored.steps == 0
    if not len(stops) == len(stored.value_starts) == count:
        raise ModelError("the lists that describe its trees differ in length")
    is_split, has_value = ~stops.all(axis=1), stops.any(axis=1)
    reached = np.arange(count)[:, None] + stored.steps
    check_range("a tree's node", reached, count)
    if (stored.value_starts[has_value] % dimension).any():
        raise ModelError("a leaf's values start within another's")

    place = np.append(0, np.cumsum(is_split.astype(np.int64) + has_value))
    roots = place[stored.starts]
    below = place[reached] + stops - np.repeat(roots, stored.sizes)[:, None]
    children = np.full((place[-1], 2), -1)
    children[place[:-1][is_split]] = below[is_split]
    sizes, leaves = np.diff(roots, append=place[-1]), stored.value_starts[has_value] // dimension
    return _Shape(sizes, children, stored.splits[is_split], leaves)
