"""Models with one member for each class, or for each output."""

from __future__ import annotations

from typing import Any

from gpurt import dtypes
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table, flat
from gpurt.importers.sklearn.models import arithmetic as a
from gpurt.importers.sklearn.models.members import answer, around, first_method, response
from gpurt.importers.sklearn.models.versions import release
from gpurt.importers.sklearn.registry import model


def _keep_one_vs_rest(model: Any) -> dict[str, Any]:
    return {
        "members": model.estimators_,
        "response": first_method(model.estimators_[0], "decision_function", "predict_proba"),
        "task": model.label_binarizer_.y_type_,
        "last_wins": release() < (1, 8),
        "classes": model.classes_,
    }


@model("OneVsRestClassifier", keep=_keep_one_vs_rest)
def one_vs_rest(fitted: Fitted) -> Estimator:
    members = list(map(libraries.restore, fitted.members))

    def emit(table: Table) -> Answers:
        builder, found, answers = table.builder, [m.emit(table) for m in members], Answers()

        def gathered(method: str) -> str:
            return a.side_by_side(builder, [response(builder, own, method) for own in found])

        scores, has_margin = gathered(fitted.response), fitted.response == "decision_function"
        if fitted.task == "multiclass":
            ties = {"select_last_index": int(fitted.last_wins)}
            choice = builder.emit("ArgMax", [scores], dtypes.INT64, axis=1, keepdims=0, **ties)
        else:
            choice = a.exceeds(builder, scores, 0 if has_margin else 0.5)
        if has_margin:
            answers["decision_function"] = answers["margin"] = flat(builder, scores)
        if "predict_proba" in found[0]:
            p = gathered("predict_proba")
            p = a.with_complement(builder, p) if len(members) == 1 else p
            is_multilabel = fitted.task.startswith("multilabel")
            answers["predict_proba"] = p if is_multilabel else a.normalized(builder, p, 0)
        return answers | {"choice": choice}

    return around(fitted, members, emit, fitted.classes)


@model("MultiOutputRegressor", "MultiOutputClassifier", keep=["estimators_"])
def multi_output(fitted: Fitted) -> Estimator:
    members = list(map(libraries.restore, fitted.estimators_))
    classes = None if members[0].classes is None else [member.classes for member in members]
    method = "predict" if classes is None else "choice"

    def emit(table: Table) -> Answers:
        found = [member.emit(table) for member in members]
        answers: Answers = {
            method: a.side_by_side(table.builder, [answer(f, method) for f in found])
        }
        if "predict_proba" in found[0]:
            answers["predict_proba"] = [answer(own, "predict_proba") for own in found]
        return answers

    return around(fitted, members, emit, classes)
