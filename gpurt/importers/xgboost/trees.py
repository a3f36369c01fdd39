"""The trees of a `gbtree` or `dart` booster."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.ensembles import Ensemble, Nodes
from gpurt.importers.xgboost.document import Document, Records
from gpurt.ml.trees import Mode, check_range

_CODES = 2**24  # a category's code is one that float32 counts up to exactly


def tree_model(booster: Document) -> Document:
    """Before XGBoost 3.3, a dart booster held a gbtree one."""
    return (booster["gbtree"] if booster.get("name", str) == "dart" else booster)["model"]


def read_trees(booster: Document, width: int, outputs: int, rounds: int | None) -> Ensemble:
    """The trees of the first `rounds`, or all of them."""
    model = tree_model(booster)
    trees, targets = model.records("trees"), model.numbers("tree_info", np.int64)
    weights = np.ones(len(targets), np.float32)
    for holder in model, booster:
        weights = holder.numbers("weight_drop", np.float32) if "weight_drop" in holder else weights
    count, ids = model["gbtree_model_param"].count("num_trees"), trees.each("id", int)
    if {len(ids), len(targets), len(weights)} != {count}:
        found = f"{len(ids)} trees, {len(targets)} targets and {len(weights)} weights"
        raise ModelError(f"it has {found}, expected {count} of each")
    if ids != list(range(count)):
        raise ModelError("its trees are not numbered in order")
    nodes = _nodes(trees, targets, weights)
    if rounds is not None:
        nodes = _first(nodes, _trees_in(rounds, model, outputs))
    return Ensemble.of(nodes, width, outputs)


def _first(nodes: Nodes, trees: int) -> Nodes:
    end = nodes.sizes[:trees].sum()
    members = np.searchsorted(nodes.member_node, end)
    ends = {"sizes": trees, "first_target": trees, "member_node": members, "member_value": members}
    lists = {name: values for name, values in vars(nodes).items() if values is not None}
    return replace(nodes, **{name: lists[name][: ends.get(name, end)] for name in lists})


def _trees_in(rounds: int, model: Document, outputs: int) -> int:
    parameters = model["gbtree_model_param"]
    count = parameters.count("num_trees")
    if "iteration_indptr" in model:
        ends = model.numbers("iteration_indptr", np.int64)
    else:
        ends = np.arange(0, count + 1, outputs * parameters.count("num_parallel_tree"))
    if not 0 < rounds < len(ends) or not 0 <= ends[rounds] <= count:
        raise ModelError(f"its best iteration is {rounds - 1}, but it has no such round")
    return int(ends[rounds])


def _nodes(trees: Records, targets: np.ndarray, weights: np.ndarray) -> Nodes:
    left, sizes = trees.numbers("left_children", np.int32)

    def for_nodes(name: str, dtype: type) -> np.ndarray:
        values, lengths = trees.numbers(name, dtype)
        if not np.array_equal(lengths, sizes):
            raise ModelError(f"a tree's {name!r} does not have one entry for each node")
        return values

    right = for_nodes("right_children", np.int32)
    condition = for_nodes("split_conditions", np.float32)  # a split's threshold, or a leaf's value
    value = condition[:, None]
    if (votes := _leaf_size(trees)) > 1:
        value = _leaf_vectors(trees, votes, sizes, np.where(left < 0, right, 0))
    if (weights != 1).any():
        with np.errstate(all="ignore"):
            value = value * weights.repeat(sizes)[:, None]

    check_range("a split's type", split_type := for_nodes("split_type", np.int8), 2)
    is_set = (split_type == 1) & (left >= 0)
    if (right[sets := np.flatnonzero(is_set)] < 0).any():
        raise ModelError("a split lacks its right child")
    mode = np.full(len(left), Mode.LT, np.int8)
    # A category in a split's set goes right, whereas a number that passes its test goes left.
    mode[sets], left[sets], right[sets] = Mode.MEMBER, right[sets], left[sets]
    member_node, member_value = _members(trees, sizes, split_type)
    has_cover = votes == 1 or "sum_hessian" in trees
    return Nodes(
        sizes=sizes,
        first_target=targets,
        left=left,
        right=right,
        feature=for_nodes("split_indices", np.int32),
        mode=mode,
        threshold=condition,
        missing_goes_left=for_nodes("default_left", np.bool_) ^ is_set,
        value=value,
        cover=for_nodes("sum_hessian", np.float32) if has_cover else None,
        member_node=member_node,
        member_value=member_value,
    )


def _leaf_size(trees: Records) -> int:
    sizes = {max(int(size), 1) for size in set(trees["tree_param"].each("size_leaf_vector", str))}
    if len(sizes) > 1:
        raise UnsupportedError(f"trees with leaves of different sizes {sizes} are not supported")
    return max(sizes, default=1)


def _leaf_vectors(trees: Records, votes: int, sizes: np.ndarray, row: np.ndarray) -> np.ndarray:
    """A vector for each node. Since XGBoost 3.2 only leaves have one, at `row` of their tree's."""
    by_leaf = "leaf_weights" in trees
    values, lengths = trees.numbers("leaf_weights" if by_leaf else "base_weights", np.float32)
    rows, rest = np.divmod(lengths, votes)
    fits = ((row >= 0) & (row < rows.repeat(sizes))) if by_leaf else rows == sizes
    if rest.any() or not fits.all():
        raise ModelError(f"a tree does not have {votes} weights for each leaf")
    vectors = values.reshape(-1, votes)
    return vectors[_starts(rows).repeat(sizes) + row] if by_leaf else vectors


def _members(
    trees: Records, sizes: np.ndarray, split_type: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each category in a split's set: the split's node, and the category's code."""
    if not split_type.any():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    names = "categories", "categories_nodes", "categories_segments", "categories_sizes"
    (codes, totals), (nodes, sets), (segments, _), (lengths, _) = (
        trees.numbers(name, np.int64) for name in names
    )
    check_range("a category's code", codes, _CODES)
    check_range("the size of a set of categories", lengths, len(codes) + 1)
    nodes += _starts(sizes).repeat(sets)
    if not (
        np.array_equal(nodes, np.flatnonzero(split_type))
        and len(segments) == len(lengths) == len(nodes)
        and np.array_equal(segments + _starts(totals).repeat(sets), _starts(lengths))
        and lengths.sum() == len(codes)
    ):
        raise ModelError("its sets of categories do not match its categorical splits")
    return nodes.repeat(lengths), codes


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
