"""Models that combine members of different kinds, by voting or by stacking."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import arithmetic as a
from gpurt.importers.sklearn.models.members import answer, around, response
from gpurt.importers.sklearn.registry import model
from gpurt.ops.builder import Builder
from gpurt.ops.ml.encoders import emit_take
from gpurt.ops.phrases import cast


def _keep_voting(model: Any) -> dict[str, Any]:
    weights = model._weights_not_none
    return {
        "members": model.estimators_,
        "weights": None if weights is None else np.array(weights, np.float64),
        "is_hard": getattr(model, "voting", None) == "hard",
        "classes": getattr(model, "classes_", None),
    }


@model("VotingClassifier", "VotingRegressor", keep=_keep_voting)
def voting(fitted: Fitted) -> Estimator:
    members, weights = list(map(libraries.restore, fitted.members)), fitted.weights
    method = "predict" if fitted.classes is None else "predict_proba"

    def by_average(table: Table) -> Answers:
        builder, parts = table.builder, [answer(m.emit(table), method) for m in members]
        if weights is not None:
            parts = [cast(builder, part, dtypes.FLOAT64) for part in parts]
        mean = a.average(builder, parts, weights)
        if fitted.classes is None:
            return {"predict": mean}
        return {"choice": a.top(builder, mean), "predict_proba": mean}

    def by_majority(table: Table) -> Answers:
        builder, votes = table.builder, []
        for i, member in enumerate(members):
            ballots = np.eye(len(fitted.classes))[_numeric_labels(member).astype(np.int64)]
            ballots *= 1 if weights is None else weights[i]
            votes.append(a.rows_of(builder, ballots, answer(member.emit(table), "choice")))
        return {"choice": a.top(builder, a.compute(builder, "Sum", *votes))}

    return around(fitted, members, by_majority if fitted.is_hard else by_average, fitted.classes)


def _keep_stacking(model: Any) -> dict[str, Any]:
    if isinstance(getattr(model, "_label_encoder", None), list):
        raise UnsupportedError("a StackingClassifier of several outputs is not supported")
    return {
        "members": model.estimators_,
        "responses": model.stack_method_,
        "passthrough": model.passthrough,
        "final": model.final_estimator_,
        "classes": getattr(model, "classes_", None),
    }


@model("StackingClassifier", "StackingRegressor", keep=_keep_stacking)
def stacking(fitted: Fitted) -> Estimator:
    members, final = list(map(libraries.restore, fitted.members)), libraries.restore(fitted.final)
    if (fitted.classes is None) != (final.classes is None):
        raise UnsupportedError(f"a {fitted.kind} that ends in {final.title} is not supported")

    def emit(table: Table) -> Answers:
        builder, pairs = table.builder, zip(members, fitted.responses, strict=True)
        parts = [_features(builder, member, member.emit(table), how) for member, how in pairs]
        stacked = table.of(a.side_by_side(builder, parts))
        stacked = stacked.beside(table) if fitted.passthrough else replace(stacked, sparse=False)
        answers = final.emit(stacked)
        return {name: answers[name] for name in answers if name not in ("apply", "contributions")}

    readers = [*members, final] if fitted.passthrough else members
    return around(fitted, readers, emit, fitted.classes)


def _features(builder: Builder, member: Estimator, answers: Answers, method: str) -> str:
    if method == "predict" and member.classes is not None:
        return emit_take(builder, answer(answers, "choice"), _numeric_labels(member))
    return response(builder, answers, method)


def _numeric_labels(member: Estimator) -> np.ndarray:
    """Members learn the positions of the classes, unless they were fitted beforehand."""
    if (labels := np.asarray(member.classes)).dtype.kind not in "biuf":
        raise UnsupportedError(f"the labels of the member {member.title} are not numbers")
    return labels.astype(np.float64)
