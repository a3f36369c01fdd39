"""LightGBM's trees as an `Ensemble`, and what its splits need done to their features first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.lightgbm.text import Document, TreeFields
from gpurt.importers.native.ensembles import Ensemble, Nodes
from gpurt.ml.linear_leaves import LinearLeaves
from gpurt.ml.trees import Mode, check_range

ZERO = float(np.float32(1e-35))  # LightGBM reads anything no larger than this as 0

# A split's `decision_type` is two flags, and above them what counts as missing.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING_SHIFT = 1, 2, 2
_NOTHING, _ZERO_OR_NAN, _NAN = range(3)


@dataclass(frozen=True, eq=False)
class Forest:
    ensemble: Ensemble
    linear: LinearLeaves | None
    # One flag for each feature:
    is_used: np.ndarray
    is_code: np.ndarray  # to be truncated
    zero_is_missing: np.ndarray  # so its zeros are to become NaN


def read_forest(document: Document) -> Forest:
    fields, width = document.trees, len(document.names)
    leaves = fields.numbers("num_leaves", np.int32).astype(np.int64)
    if (leaves < 1).any():
        raise ModelError("a tree has no leaves")
    value = fields.numbers("leaf_value", np.float64, leaves)  # so the file bounds `leaves`
    feature = fields.numbers("split_feature", np.int32, leaves - 1)
    decision = fields.numbers("decision_type", np.int8, leaves - 1)
    check_range("a split's feature", feature, width)
    check_range("a split's decision_type", decision, (_NAN + 1) << _MISSING_SHIFT)
    nodes = _nodes(fields, leaves, value, feature, decision, document.outputs)

    def having(splits: np.ndarray) -> np.ndarray:
        return np.bincount(feature[splits], minlength=width) > 0

    is_set, missing = decision & _CATEGORICAL != 0, decision >> _MISSING_SHIFT
    is_code, is_number = having(is_set), having(~is_set)
    if linear := _linear_leaves(fields, leaves, value):
        check_range("a linear leaf's feature", linear.feature, width)
        is_number[linear.feature] = True
    zero, nan = (having(~is_set & (missing == kind)) for kind in (_ZERO_OR_NAN, _NAN))
    if (mixed := np.flatnonzero(is_code & is_number | zero & nan)).size:
        cause = "training went on with another categorical_feature or zero_as_missing"
        name = document.names[mixed[0]]
        raise UnsupportedError(f"its trees read the feature {name!r} in two ways: {cause}")
    ensemble = Ensemble.of(nodes, width, document.outputs)
    return Forest(ensemble, linear, is_code | is_number, is_code, zero)


def _nodes(
    fields: TreeFields,
    leaves: np.ndarray,
    value: np.ndarray,
    feature: np.ndarray,
    decision: np.ndarray,
    outputs: int,
) -> Nodes:
    """Each tree's splits, and then its leaves."""
    splits = leaves - 1
    is_split = np.tile([True, False], len(leaves)).repeat(np.stack([splits, leaves], 1).ravel())
    is_leaf, first_leaf = ~is_split, splits.astype(np.int32).repeat(splits)

    def merged(of_splits: np.ndarray | int, of_leaves: np.ndarray | int) -> np.ndarray:
        both = np.empty(len(is_split), np.result_type(of_splits, of_leaves))
        both[is_split], both[is_leaf] = of_splits, of_leaves
        return both

    def children(name: str) -> np.ndarray:
        child = fields.numbers(name, np.int32, splits)
        if ((child >= first_leaf) | (~child > first_leaf)).any():
            raise ModelError(f"a split's {name} is a node that its tree lacks")
        return merged(np.where(child < 0, first_leaf + ~child, child), -1)

    threshold = fields.numbers("threshold", np.float64, splits)
    is_set = decision & _CATEGORICAL != 0
    owner, member = _members(
        fields, np.arange(len(leaves)).repeat(splits)[is_set], threshold[is_set]
    )
    nan_is_zero = decision >> _MISSING_SHIFT == _NOTHING
    nan_goes_left = np.where(nan_is_zero, threshold >= 0, decision & _DEFAULT_LEFT != 0) & ~is_set

    has_splits, leaf_cover = splits > 0, np.ones(len(value))  # a lone leaf may have no count
    leaf_cover[has_splits.repeat(leaves)] = fields.numbers(
        "leaf_count", np.int32, leaves * has_splits
    )
    return Nodes(
        sizes=splits + leaves,
        first_target=np.arange(len(leaves)) % outputs,
        left=children("left_child"),
        right=children("right_child"),
        feature=merged(feature, 0),
        mode=merged(np.where(is_set, np.int8(Mode.MEMBER), np.int8(Mode.LEQ)), 0),
        threshold=merged(_clear_of_zero(threshold), 0),
        missing_goes_left=merged(nan_goes_left, False),
        value=merged(0, value)[:, None],
        number=merged(0, _places(leaves)),
        cover=merged(fields.numbers("internal_count", np.int32, splits), leaf_cover),
        member_node=np.flatnonzero(is_split)[is_set][owner],
        member_value=member,
    )


def _clear_of_zero(threshold: np.ndarray) -> np.ndarray:
    """Thresholds that send all that LightGBM reads as 0 the way of 0."""
    edge = np.where(threshold < 0, np.nextafter(-ZERO, -1), ZERO)
    return np.where(np.abs(threshold) <= ZERO, edge, threshold)


def _members(
    fields: TreeFields, tree: np.ndarray, bitset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Given each categorical split's tree and bitset: the split and the code of each set bit."""
    sets = np.bincount(tree, minlength=fields.count)
    stated = fields.numbers("num_cat", np.int32)
    if not np.array_equal(stated, sets) or not np.array_equal(bitset, _places(sets)):
        raise ModelError("a tree's categorical splits do not match its sets of categories")
    counts = sets + (sets > 0)
    bounds = fields.numbers("cat_boundaries", np.int32, counts).astype(np.int64)
    is_first = _places(counts) == 0
    lengths = np.diff(bounds, prepend=0)[~is_first]
    if bounds[is_first].any() or (lengths < 0).any():
        raise ModelError("a tree's cat_boundaries do not rise from 0")
    words = fields.numbers("cat_threshold", np.uint32, _totals(lengths, sets))
    bits = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
    owner = np.arange(len(lengths)).repeat(lengths)[bits // 32]
    return owner, bits - 32 * (np.cumsum(lengths) - lengths)[owner]


def _linear_leaves(
    fields: TreeFields, leaves: np.ndarray, value: np.ndarray
) -> LinearLeaves | None:
    if "is_linear" not in fields or not (flags := fields.numbers("is_linear", np.int32)).any():
        return None
    counts, is_linear = leaves * (flags != 0), flags.repeat(leaves) != 0
    intercept, terms = value.copy(), np.zeros(len(value), np.int64)
    intercept[is_linear] = fields.numbers("leaf_const", np.float64, counts)
    terms[is_linear] = fields.numbers("num_features", np.uint32, counts)
    return LinearLeaves(
        first_leaf=np.cumsum(leaves) - leaves,
        first_term=np.append(0, np.cumsum(terms)),
        intercept=intercept,
        fallback=value,
        feature=fields.numbers("leaf_features", np.int32, _totals(terms, leaves)),
        weight=fields.numbers("leaf_coeff", np.float64, _totals(terms, leaves)),
    )


def _places(counts: np.ndarray) -> np.ndarray:
    """For runs of these lengths end to end, each item's place in its run."""
    return np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)


def _totals(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For runs of these lengths end to end, each run's sum."""
    return np.diff(np.append(0, np.cumsum(values))[np.cumsum(counts)], prepend=0)
