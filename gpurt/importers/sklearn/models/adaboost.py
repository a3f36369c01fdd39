"""AdaBoostClassifier and AdaBoostRegressor, over decision trees."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table, flat
from gpurt.importers.sklearn.models import links, nodes
from gpurt.importers.sklearn.models.arithmetic import as_columns, compute, pick, top
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Aggregate, Scoring
from gpurt.ops.ml.encoders import emit_take
from gpurt.ops.phrases import cast


def _members(model: Any) -> list[Any]:
    if not nodes.is_tree(first := model.estimators_[0]):
        raise UnsupportedError(f"AdaBoost over {type(first).__name__} is not supported, only trees")
    if getattr(model, "algorithm", None) == "SAMME.R":
        raise UnsupportedError("AdaBoost's algorithm SAMME.R is not supported, only SAMME")
    return model.estimators_


def _keep_classifier(model: Any) -> dict[str, Any]:
    """A tree gives its weight to the class that it chooses, and takes as much from the rest."""
    count, trees = len(model.classes_), []
    if count < 2:
        raise UnsupportedError("a classifier that was fitted on one class is not supported")
    for member, weight in zip(_members(model), model.estimator_weights_, strict=False):
        chosen = member.classes_[member.tree_.value[:, 0].argmax(axis=1)]
        votes = np.where(chosen[:, None] == model.classes_, weight, -1 / (count - 1) * weight)
        trees.append(nodes.tree_arrays(member, 2 * votes[:, 1] if count == 2 else votes))
    total = model.estimator_weights_.sum()
    return {"trees": nodes.packed(trees), "total": total, "classes": model.classes_}


@model("AdaBoostClassifier", keep=_keep_classifier)
def classifier(fitted: Fitted) -> Estimator:
    ensemble, count = nodes.unpacked(fitted.trees, fitted.width), len(fitted.classes)
    base = np.zeros(ensemble.trees.targets)
    raw = Scoring(base, dtypes.FLOAT64, aggregate=Aggregate.AVERAGE, divisor=fitted.total)
    scaled = replace(raw, divisor=fitted.total * (count - 1))

    def emit(table: Table) -> Answers:
        builder = table.builder
        x = nodes.rounded(table, fitted.kind, allow_nan=False).matrix(dtypes.FLOAT32)
        scorer, link = partial(ensemble.scores, builder, x), "logit" if count == 2 else "softmax"
        answers = links.classification(builder, scorer, scaled, link, count)
        answers |= nodes.explanations(builder, x, ensemble, raw)
        return answers | {"decision_function": answers["margin"]}

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes)


def _keep_regressor(model: Any) -> dict[str, Any]:
    trees = [nodes.tree_arrays(member, member.tree_.value) for member in _members(model)]
    return {"trees": nodes.packed(trees), "weights": model.estimator_weights_[: len(trees)]}


@model("AdaBoostRegressor", keep=_keep_regressor)
def regressor(fitted: Fitted) -> Estimator:
    """The weighted median of the trees' predictions."""
    count = len(fitted.weights)
    ensemble = nodes.unpacked(fitted.trees, fitted.width, count)

    def emit(table: Table) -> Answers:
        builder, constant = table.builder, table.builder.graph.add_constant
        x = nodes.rounded(table, fitted.kind, allow_nan=False).matrix(dtypes.FLOAT32)
        (votes,) = ensemble.scores(builder, x, Scoring(np.zeros(count), dtypes.FLOAT64))
        inputs = [votes, constant("k", np.array([count]))]
        rising, order = builder.emit_many("TopK", inputs, [None, dtypes.INT64], axis=1, largest=0)
        inputs = [emit_take(builder, order, fitted.weights), constant("axis", np.array(1))]
        below = builder.emit("CumSum", inputs, exclusive=0, reverse=0)
        half = compute(builder, "Div", pick(builder, below, [count - 1]), 2)
        is_past = cast(builder, compute(builder, "GreaterOrEqual", below, half), dtypes.FLOAT32)
        middle = as_columns(builder, top(builder, is_past))
        median = builder.emit("GatherElements", [rising, middle], axis=1)
        leaves = ensemble.leaves(builder, x, dtypes.INT64)
        return {"predict": flat(builder, median), "apply": leaves}

    return Estimator(fitted.kind, fitted.width, fitted.names, emit)
