"""Tree ensembles with the shapes of trained ones, grown without a training library.

What a tree costs to run depends on its size, the length of its paths and how evenly its splits
divide the rows, and not on what it predicts. So splits are drawn at random, but on sample rows:
thresholds are values that occur, and a branch ends where its rows run out.
"""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ATTEMPTS = 8  # features tried before a node is left as a leaf
LONGEST_SET = 32  # LightGBM's max_cat_threshold
NODE_FIELDS = ("treeids", "nodeids", "modes", "featureids", "values")
NODE_FIELDS += ("truenodeids", "falsenodeids", "missing_value_tracks_true")

Attributes = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    trees: int
    leaves: int  # in each tree, at most
    depth: int
    mode: str  # "BRANCH_LT" or "BRANCH_LEQ"
    evenness: float  # a split's quantile is Beta(e, e). Boosting peels rows off; a forest halves.
    feature_weights: Sequence[float] | None = None
    categorical: Sequence[int] = ()  # features that are split by sets of values


@dataclass
class Node:
    """A leaf, until it is given children."""

    mode: str = "LEAF"
    feature: int = 0
    values: list[float] = field(default_factory=lambda: [0.0])  # a threshold, or a set's members
    missing_is_true: bool = False
    children: tuple[Node, ...] = ()  # for true, then for false


def grow(sample: np.ndarray, shape: Shape, seed: int) -> Attributes:
    """The `nodes_*` attributes of a tree ensemble operator."""
    grower = _Grower(sample, shape, seed)
    records: list[list[Any]] = []
    for tree in range(shape.trees):
        _write(grower.tree(), tree, records, len(records))
    columns = zip(NODE_FIELDS, zip(*records, strict=True), strict=True)
    return {f"nodes_{name}": np.array(column) for name, column in columns}


class _Grower:
    def __init__(self, sample: np.ndarray, shape: Shape, seed: int) -> None:
        self.columns, self.shape, self.random = sample.T.copy(), shape, random.Random(seed)
        self.has_gaps = np.isnan(sample).any(axis=0).tolist()
        weights = (
            np.ones(sample.shape[1]) if shape.feature_weights is None else shape.feature_weights
        )
        self.features, self.odds = range(sample.shape[1]), np.cumsum(weights).tolist()

    def tree(self) -> Node:
        """Split leaf by leaf, favouring those that hold many rows, as a gain would."""
        root, leaves, serial = Node(), 1, itertools.count()
        waiting = [(0.0, next(serial), root, 0, np.arange(self.columns.shape[1]))]
        while waiting and leaves < self.shape.leaves:
            *_, node, depth, rows = heapq.heappop(waiting)
            sides = self.split(node, rows)
            leaves += bool(sides)
            for child, side in zip(node.children, sides, strict=True):
                if depth + 1 < self.shape.depth and len(side) > 1:
                    rank = -len(side) * self.random.random()
                    heapq.heappush(waiting, (rank, next(serial), child, depth + 1, side))
        return root

    def split(self, node: Node, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Give the node a test that divides its rows, and return each side's. There may be none."""
        for _ in range(ATTEMPTS):
            feature = self.choose_feature(len(rows))
            x = self.columns[feature][rows]
            test = self.by_set if feature in self.shape.categorical else self.by_threshold
            mode, values, passes = test(x)
            missing_is_true = mode != "BRANCH_EQ" and self.has_gaps[feature]
            if missing_is_true := missing_is_true and self.random.random() < 0.5:
                passes |= np.isnan(x)
            if 0 < np.count_nonzero(passes) < len(rows) and not math.isnan(values[0]):
                node.mode, node.feature, node.values = mode, feature, values
                node.missing_is_true, node.children = missing_is_true, (Node(), Node())
                return rows[passes], rows[~passes]
        return ()

    def choose_feature(self, rows: int) -> int:
        # Sets are chosen near the root, where each category still has enough rows to judge it by.
        share = rows / self.columns.shape[1]
        if self.shape.categorical and self.random.random() < min(0.8, 2.2 * share):
            return self.random.choice(self.shape.categorical)
        return self.random.choices(self.features, cum_weights=self.odds)[0]

    def by_threshold(self, x: np.ndarray) -> tuple[str, list[float], np.ndarray]:
        quantile = self.random.betavariate(self.shape.evenness, self.shape.evenness)
        strict = self.shape.mode == "BRANCH_LT"
        ordered = np.sort(x)
        threshold = ordered[int(quantile * (len(x) - 1)) + strict - (quantile == 1)]
        if strict and threshold == ordered[0]:  # most of a one-hot column is its lowest value
            threshold = ordered[-1]
        return self.shape.mode, [float(threshold)], x < threshold if strict else x <= threshold

    def by_set(self, x: np.ndarray) -> tuple[str, list[float], np.ndarray]:
        present = np.unique(x[~np.isnan(x)]).tolist() or [math.nan]
        members = self.random.sample(present, min(LONGEST_SET, (len(present) + 1) // 2))
        return "BRANCH_EQ", sorted(members), np.isin(x, members)


def _write(node: Node, tree: int, records: list[list[Any]], first: int) -> int:
    """Append a subtree's records, depth first, and return its id.

    A set becomes a chain of equality tests that share one true child, as in LightGBM's exports.
    """
    own = len(records) - first
    chain = [
        [tree, own + i, node.mode, node.feature, value, 0, own + i + 1, int(node.missing_is_true)]
        for i, value in enumerate(node.values)
    ]
    records += chain
    ids = [_write(child, tree, records, first) for child in node.children]
    true, chain[-1][6] = ids or (0, 0)
    for record in chain:
        record[5] = true
    return own


def oblivious(sample: np.ndarray, trees: int, depth: int, seed: int) -> Attributes:
    """Complete trees with one test for each level, numbered breadth first, as CatBoost's are."""
    rng = np.random.default_rng(seed)
    ids = np.arange(2 ** (depth + 1) - 1)
    levels = np.log2(ids + 1).astype(int)
    inner = levels < depth
    features = rng.integers(sample.shape[1], size=(trees, depth + 1))
    values = np.nan_to_num(sample[rng.integers(len(sample), size=features.shape), features])
    columns = {
        "treeids": np.arange(trees)[:, None],
        "nodeids": ids,
        "modes": np.where(inner, "BRANCH_GT", "LEAF"),
        "featureids": features[:, levels] * inner,
        "values": values[:, levels] * inner,
        "truenodeids": (2 * ids + 2) * inner,
        "falsenodeids": (2 * ids + 1) * inner,
    }
    return {
        f"nodes_{name}": np.broadcast_to(column, (trees, len(ids))).ravel()
        for name, column in columns.items()
    }


def leaf_trees(nodes: Attributes) -> np.ndarray:
    """The tree that each leaf is in."""
    return nodes["nodes_treeids"][nodes["nodes_modes"] == "LEAF"]


def votes(nodes: Attributes, weights: np.ndarray, first_class: Any = 0) -> Attributes:
    """The `class_*` attributes. Each leaf has a row of weights, for classes from `first_class`."""
    leaves, count = nodes["nodes_modes"] == "LEAF", weights.shape[1]
    classes = np.reshape(first_class, (-1, 1)) + np.arange(count)
    return {
        "class_treeids": nodes["nodes_treeids"][leaves].repeat(count),
        "class_nodeids": nodes["nodes_nodeids"][leaves].repeat(count),
        "class_ids": np.broadcast_to(classes, weights.shape).ravel(),
        "class_weights": weights.ravel(),
    }
