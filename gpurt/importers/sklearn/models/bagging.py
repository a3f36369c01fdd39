"""BaggingClassifier and BaggingRegressor. Over decision trees, either is a forest."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import forests, nodes
from gpurt.importers.sklearn.models.arithmetic import average, placed, rows_of, top
from gpurt.importers.sklearn.models.members import answer
from gpurt.importers.sklearn.registry import model
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast


def _keep(model: Any) -> dict[str, Any]:
    members, classes = model.estimators_, getattr(model, "classes_", None)
    if not nodes.is_tree(members[0]):
        return {"members": members, "features": model.estimators_features_, "classes": classes}
    trees = []
    for member, features in zip(members, model.estimators_features_, strict=True):
        votes = member.tree_.value
        if classes is not None:
            votes = votes[:, 0] @ np.eye(len(classes))[member.classes_]
        trees.append(nodes.tree_arrays(member, votes, features))
    return forests.forest_fields(trees, classes, nodes.takes_nan(members[0]))


@model("BaggingClassifier", "BaggingRegressor", keep=_keep)
def bagging(fitted: Fitted) -> Estimator:
    if hasattr(fitted, "trees"):
        return forests.forest(fitted)
    members = list(map(libraries.restore, fitted.members))
    labels: list[Any] = [member.classes for member in members]

    def emit(table: Table) -> Answers:
        builder, pairs = table.builder, zip(members, fitted.features, strict=True)
        found = [member.emit(table.take(features.tolist())) for member, features in pairs]
        if fitted.classes is None:
            return {"predict": average(builder, [answer(own, "predict") for own in found])}
        count, voters = len(fitted.classes), zip(found, labels, strict=True)
        p = average(builder, [_votes(builder, *voter, count) for voter in voters])
        answers: Answers = {"choice": top(builder, p), "predict_proba": p}
        if "decision_function" in found[0] and all(len(own) == count for own in labels):
            margin = average(builder, [answer(own, "decision_function") for own in found])
            answers |= {"decision_function": margin, "margin": margin}
        return answers

    absent = members[0].absent
    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes, absent)


def _votes(builder: Builder, answers: Answers, positions: Any, count: int) -> str:
    """A member's labels are `positions` among all the classes, of which it may have missed some."""
    if "predict_proba" not in answers:
        return rows_of(builder, np.eye(count)[positions], answer(answers, "choice"))
    p = cast(builder, answer(answers, "predict_proba"), dtypes.FLOAT64)
    return placed(builder, p, positions, count)
