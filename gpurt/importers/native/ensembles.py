"""Trees as the libraries store them, checked once for all, and the nodes that evaluate them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpurt import dtypes, limits
from gpurt.errors import ModelError
from gpurt.ml.scoring import Scoring
from gpurt.ml.trees import Trees, check_range
from gpurt.ops.builder import Builder
from gpurt.ops.ml.common import emit_model


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of all the trees, end to end. Each tree starts with its root."""

    # One entry for each tree:
    sizes: np.ndarray
    first_target: np.ndarray  # what the first column of its `value` votes for
    # One entry for each node:
    left: np.ndarray  # where its test leads if true, counted within its tree; negative in a leaf
    right: np.ndarray
    feature: np.ndarray
    mode: np.ndarray  # a `Mode`
    threshold: np.ndarray
    missing_goes_left: np.ndarray
    value: np.ndarray  # [nodes, votes]; float32 or float64
    number: np.ndarray | None = None  # what the library calls a leaf, if not its place in its tree
    cover: np.ndarray | None = None  # the weight of the training rows that reached it
    # One entry for each member of a MEMBER split's set:
    member_node: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    member_value: np.ndarray = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class Ensemble:
    trees: Trees
    leaf_tree: np.ndarray
    leaf_number: np.ndarray
    split_cover: np.ndarray | None
    leaf_cover: np.ndarray | None

    @classmethod
    def of(cls, nodes: Nodes, width: int, targets: int) -> Ensemble:
        """For a model of `width` features. Nodes that nothing leads to do no harm."""
        _check_sizes(nodes, targets)
        sizes, is_split = nodes.sizes, nodes.left >= 0
        starts = np.cumsum(sizes) - sizes
        splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
        split_counts = np.diff(np.searchsorted(splits, starts), append=len(splits))
        leaf_tree = np.arange(len(sizes)).repeat(sizes - split_counts)
        below = _children(nodes, splits, starts.repeat(split_counts), sizes.repeat(split_counts))
        feature = nodes.feature[splits].astype(np.int64, copy=False)
        check_range("a split's feature", feature, width)

        reference = np.empty(len(is_split), np.int64)
        reference[splits], reference[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
        votes, members = nodes.value.shape[1], is_split[nodes.member_node]
        tree_targets = nodes.first_target[:, None] + np.arange(votes)
        trees = Trees(
            roots=reference[starts],
            feature=feature,
            mode=nodes.mode[splits].astype(np.int64, copy=False),
            threshold=nodes.threshold[splits].astype(np.float64, copy=False),
            missing_is_true=nodes.missing_goes_left[splits].astype(bool, copy=False),
            children=reference[below],
            vote_leaf=np.arange(len(leaves) * votes) // votes,
            vote_target=tree_targets.take(leaf_tree, axis=0).ravel(),
            vote_weight=nodes.value.take(leaves, axis=0).ravel(),
            leaves=len(leaves),
            targets=targets,
            member_split=reference[nodes.member_node[members]],
            member_value=nodes.member_value[members].astype(np.float64),
        )
        check_range("a tree's class or target", tree_targets, targets)
        number = leaves - starts[leaf_tree] if nodes.number is None else nodes.number[leaves]
        covers = (None if nodes.cover is None else nodes.cover[at] for at in (splits, leaves))
        return cls(trees, leaf_tree, number, *covers)

    def scores(self, builder: Builder, x: str, scoring: Scoring) -> tuple[str, ...]:
        """The chosen classes if `scoring` has labels, and then `[rows, columns]` of scores."""
        return emit_model(builder, "Forest", x, scoring.labels, trees=self.trees, scoring=scoring)

    def leaves(self, builder: Builder, x: str, dtype: np.dtype) -> str:
        """`[rows, trees]` of leaf numbers: each tree is a target, and a leaf votes its number."""
        count, numbers = len(self.trees.roots), self.leaf_number.astype(np.float32)
        votes: dict[str, Any] = {
            "vote_leaf": np.arange(len(numbers)),
            "vote_target": self.leaf_tree,
        }
        trees = replace(self.trees, **votes, vote_weight=numbers, targets=count)
        scoring = Scoring(np.zeros(count), dtypes.FLOAT32)
        (found,) = emit_model(builder, "Forest", x, None, trees=trees, scoring=scoring)
        return builder.emit("Cast", [found], dtype, to=dtypes.to_onnx(dtype))

    def contributions(
        self, builder: Builder, x: str, base: np.ndarray, dtype: np.dtype, divisor: float = 1.0
    ) -> str:
        """`[rows, targets, features + 1]` SHAP values of `votes / divisor + base`."""
        covers = {"split_cover": self.split_cover, "leaf_cover": self.leaf_cover}
        return builder.emit(
            "Shapley", [x], dtype, trees=self.trees, **covers, base=base, divisor=divisor
        )


def _children(nodes: Nodes, splits: np.ndarray, start: np.ndarray, size: np.ndarray) -> np.ndarray:
    """`[splits, 2]` nodes, given the start and the size of each split's tree."""
    below, has_parent = np.empty((len(splits), 2), np.int64), np.zeros(len(nodes.left), bool)
    for side, child in enumerate((nodes.left[splits], nodes.right[splits])):
        if ((child <= 0) | (child >= size)).any():
            raise ModelError("a split leads to its tree's root, or to a node that the tree lacks")
        below[:, side] = start + child
    has_parent[below] = True
    if np.count_nonzero(has_parent) < below.size:
        raise ModelError("two splits lead to one node, so a tree is not a tree")
    return below


def _check_sizes(nodes: Nodes, targets: int) -> None:
    if not 0 < targets <= limits.MAX_TARGETS:
        raise ModelError(f"it has {targets} outputs, expected 1 to {limits.MAX_TARGETS}")
    if (nodes.sizes <= 0).any() or len(nodes.first_target) != len(nodes.sizes):
        raise ModelError("a tree has no nodes, or no class or target")
    count = sum(nodes.sizes.tolist())
    for name, values in vars(nodes).items():
        for_nodes = name not in ("sizes", "first_target", "member_node", "member_value")
        if for_nodes and values is not None and len(values) != count:
            raise ModelError(f"its trees have {count} nodes, but {len(values)} of {name!r}")
    check_range("the node of a set of categories", nodes.member_node, count)
