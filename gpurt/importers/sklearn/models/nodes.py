"""Many trees as the few flat arrays of a snapshot, and those as an `Ensemble`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.ensembles import Ensemble, Nodes
from gpurt.importers.native.estimator import Answers
from gpurt.importers.native.table import Table, flat
from gpurt.importers.sklearn.models.arithmetic import pick
from gpurt.importers.sklearn.models.versions import release
from gpurt.ml.scoring import Scoring
from gpurt.ml.trees import Mode
from gpurt.ops.builder import Builder

Arrays = dict[str, np.ndarray]
_OF_SPLITS = "left", "right", "feature", "threshold", "missing_goes_left"


def tree_arrays(estimator: Any, value: np.ndarray, features: np.ndarray | None = None) -> Arrays:
    """A decision tree whose nodes vote `value`. It was fitted on these `features`, or on all."""
    if release() < (1, 4):
        raise UnsupportedError("trees of scikit-learn before 1.4 are not supported")
    tree = estimator.tree_
    return {
        "is_split": tree.children_left >= 0,
        "left": tree.children_left,
        "right": tree.children_right,
        "feature": tree.feature if features is None else features[np.maximum(tree.feature, 0)],
        "threshold": tree.threshold,
        "missing_goes_left": tree.missing_go_to_left,
        "value": value.reshape(tree.node_count, -1),
        "cover": tree.weighted_n_node_samples,
    }


def is_tree(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.tree.")


def takes_nan(estimator: Any) -> bool:
    """For a decision tree, which depends on its release and its options."""
    return bool(estimator._support_missing_values(np.zeros((1, 1))))


def started(trees: Sequence[Arrays], base: np.ndarray) -> list[Arrays]:
    """With `base` in the first tree of each output, since scikit-learn's sums begin with it."""
    first = [tree | {"value": b + tree["value"]} for tree, b in zip(trees, base, strict=False)]
    return [*first, *trees[len(base) :]]


def packed(trees: Sequence[Arrays]) -> Arrays:
    """End to end, with tests only for splits and votes only for leaves."""
    fields = {name: [tree[name] for tree in trees] for name in ("is_split", "cover")}
    fields |= {name: [tree[name][tree["is_split"]] for tree in trees] for name in _OF_SPLITS}
    fields["value"] = [tree["value"][~tree["is_split"]] for tree in trees]
    fields["sizes"] = [np.array([len(tree["is_split"]) for tree in trees])]
    return {name: narrowed(np.concatenate(parts)) for name, parts in fields.items()}


@np.errstate(over="ignore")
def narrowed(values: np.ndarray) -> np.ndarray:
    """The same floats, or natural numbers, in as few bytes as hold them."""
    if values.dtype.kind in "iu":
        return values.astype(np.min_scalar_type(values.max(initial=0)))
    single = values.astype(np.float32) if values.dtype.kind == "f" else values
    return single if np.array_equal(single, values) else values


def unpacked(trees: Arrays, width: int, groups: int = 1) -> Ensemble:
    """The trees take turns to vote for each of `groups` targets, or all vote for every target."""
    is_split, sizes = trees["is_split"], trees["sizes"].astype(np.int64)

    def spread(values: np.ndarray, places: np.ndarray, elsewhere: Any) -> np.ndarray:
        full = np.full((len(is_split), *values.shape[1:]), elsewhere)
        full[places] = values
        return full

    splits, votes = np.flatnonzero(is_split), trees["value"]
    members = {name: trees[name] for name in ("member_node", "member_value") if name in trees}
    mode = np.full(len(is_split), Mode.LEQ)
    mode[trees.get("set_node", [])] = Mode.MEMBER
    nodes = Nodes(
        sizes=sizes,
        first_target=np.arange(len(sizes)) % groups,
        **{name: spread(trees[name], splits, -1) for name in ("left", "right", "feature")},
        mode=mode,
        threshold=spread(trees["threshold"], splits, 0.0),
        missing_goes_left=spread(trees["missing_goes_left"], splits, False),
        value=spread(votes, ~is_split, votes.dtype.type(0)),
        cover=trees["cover"].astype(np.float64),
        **members,
    )
    return Ensemble.of(nodes, width, groups * votes.shape[1])


def rounded(table: Table, reader: str, allow_nan: bool) -> Table:
    """What a decision tree sees. Only in a dense matrix can it follow NaN."""
    return table.finite(dtypes.FLOAT32, reader, allow_nan and not table.is_sparse)


def explanations(
    builder: Builder, x: str, ensemble: Ensemble, raw: Scoring, second_only: bool = False
) -> Answers:
    """The margin that `raw` makes of the votes, its SHAP values, and the leaves that voted."""
    (margin,) = ensemble.scores(builder, x, raw)
    values = ensemble.contributions(builder, x, raw.base, raw.dtype, raw.divisor)
    margin, values = (
        pick(builder, y, 1) if second_only else flat(builder, y) for y in (margin, values)
    )
    leaves = ensemble.leaves(builder, x, dtypes.INT64)
    return {"margin": margin, "contributions": values, "apply": leaves}
