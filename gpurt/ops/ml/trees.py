"""The three tree ensemble operators, all lowered to one `Forest`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import ModelError
from gpurt.graph import INTERNAL, ML
from gpurt.ml.forest import Forest, pack
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform, parse
from gpurt.ml.trees import Trees, from_node_lists, from_split_lists, list_or_tensor
from gpurt.ops.builder import Builder
from gpurt.ops.ml import common
from gpurt.ops.registry import op

# The compiled kernel takes over what the plain one holds, which spares packing it again.
_packed = WeakValueDictionary[tuple[Trees, np.dtype, Aggregate], Forest]()


@op("Forest", domain=INTERNAL, widen_half=True, taped=True, **common.MODEL)
def forest(
    xp: Namespace, *, trees: Trees, scoring: Scoring, in_types: Any
) -> Callable[[Array], Any]:
    scoring.check(trees.targets)
    dtype, width = common.working_dtype(in_types[0].dtype), trees.width
    key = trees, dtype, scoring.aggregate
    _packed[key] = packed = _packed.get(key) or pack(*key)
    walk = xp.kernels.forest.prepare(xp, packed)
    wide = replace(scoring, dtype=common.working_dtype(scoring.dtype))
    finish = xp.kernels.scores.prepare(xp, wide)
    return lambda x: finish(walk(common.as_matrix(xp, x, dtype, width, exact=False)))


@op("TreeEnsemble", since=5, domain=ML, lowering=True)
def tree_ensemble(builder: Builder, x: str, **attributes: Any) -> tuple[str, ...]:
    dtype = builder.tensor(x).dtype
    if dtype not in (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64):
        raise ModelError(f"its input is {dtypes.name(dtype)}, expected float16, float or double")
    return _regressor(builder, x, from_split_lists(attributes), attributes | {"score_dtype": dtype})


@op("TreeEnsembleRegressor", domain=ML, lowering=True)
def tree_regressor(builder: Builder, x: str, **attributes: Any) -> tuple[str, ...]:
    common.numeric(builder.tensor(x))
    highest = int(list_or_tensor(attributes, "target_ids").max(initial=0))
    trees = from_node_lists(attributes, "target", attributes.get("n_targets", highest + 1))
    return _regressor(builder, x, _without_repeats(trees), attributes)


def _without_repeats(trees: Trees) -> Trees:
    """A lone tree of one target whose leaves all repeat their vote, with each counted once.

    For a classifier's `decision_leaf` and `decision_path`, skl2onnx writes each leaf's id once for
    every class. It relies on onnxruntime, which reads only the first.
    """
    repeats, rest = divmod(len(trees.vote_leaf), max(trees.leaves, 1))
    if trees.targets != 1 or len(trees.roots) != 1 or repeats < 2 or rest:
        return trees
    votes = {name: getattr(trees, name) for name in ("vote_leaf", "vote_target", "vote_weight")}
    once = {name: values[::repeats] for name, values in votes.items()}
    alike = all(np.array_equal(once[name].repeat(repeats), votes[name]) for name in votes)
    return replace(trees, **once) if alike else trees


def _regressor(
    builder: Builder, x: str, trees: Trees, attributes: dict[str, Any]
) -> tuple[str, ...]:
    aggregate = parse(Aggregate, "aggregate_function", attributes["aggregate_function"])
    base = _base_values(attributes, trees.targets)
    divisor = max(len(trees.roots), 1) if aggregate == Aggregate.AVERAGE else 1
    scoring = common.scoring_of(attributes, base, aggregate=aggregate, divisor=divisor)
    return common.emit_model(builder, "Forest", x, None, trees=trees, scoring=scoring)


@op("TreeEnsembleClassifier", domain=ML, lowering=True)
def tree_classifier(builder: Builder, x: str, **attributes: Any) -> tuple[str, ...]:
    common.numeric(builder.tensor(x))
    labels = common.class_labels(attributes)
    trees = from_node_lists(attributes, "class", len(labels))
    transform = parse(Transform, "post_transform", attributes["post_transform"])
    base, mirror = _base_values(attributes, len(labels)), Mirror.NONE
    if len(labels) == 2 and not trees.vote_target.any():
        # Converters write a binary model as votes for class 0 that score class 1. Whether that
        # score is a probability or a margin is not stated, and shows only in the weights' signs.
        as_is = transform in (Transform.NONE, Transform.PROBIT) and (trees.vote_weight >= 0).all()
        trees, base = replace(trees, targets=1), base[:1]
        mirror = Mirror.PROBABILITY if as_is else Mirror.MARGIN
    scoring = common.scoring_of(attributes, base, mirror=mirror, labels=common.label_codes(labels))
    return common.emit_model(builder, "Forest", x, labels, trees=trees, scoring=scoring)


def _base_values(attributes: dict[str, Any], targets: int) -> np.ndarray:
    given, base = list_or_tensor(attributes, "base_values"), np.zeros(targets)
    if len(given) not in (0, targets) and (len(given), targets) != (1, 2):
        raise ModelError(f"it has {len(given)} base values for {targets} classes or targets")
    base[: len(given)] = given
    return base
