"""CalibratedClassifierCV: the mean of several classifiers, each through its own calibration."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import arithmetic as a
from gpurt.importers.sklearn.models.members import around, first_method, response
from gpurt.importers.sklearn.registry import model
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast

_FIELDS = {
    "sigmoid": {"slope": "a_", "intercept": "b_"},
    "isotonic": {"knots": "X_thresholds_", "values": "y_thresholds_"},
    "temperature": {"slope": "beta_"},
}
_LEAST_PROBABILITY = 1e-12  # added before a logarithm is taken


def _keep(model: Any) -> dict[str, Any]:
    return {"folds": list(map(_fold, model.calibrated_classifiers_)), "classes": model.classes_}


def _fold(fold: Any) -> dict[str, Any]:
    if (fields := _FIELDS.get(fold.method)) is None:
        raise UnsupportedError(f"calibration by the method {fold.method!r} is not supported")
    return {
        "estimator": fold.estimator,
        "response": first_method(fold.estimator, "decision_function", "predict_proba"),
        "positions": np.searchsorted(fold.classes, fold.estimator.classes_),
        "method": fold.method,
        "curves": [{k: getattr(c, name) for k, name in fields.items()} for c in fold.calibrators],
    }


@model("CalibratedClassifierCV", keep=_keep)
def calibrated(fitted: Fitted) -> Estimator:
    members, count = [libraries.restore(f["estimator"]) for f in fitted.folds], len(fitted.classes)

    def emit(table: Table) -> Answers:
        builder, parts = table.builder, []
        for member, fold in zip(members, fitted.folds, strict=True):
            scores = response(builder, member.emit(table), fold["response"])
            calibrate = _tempered if fold["method"] == "temperature" else _class_by_class
            parts.append(cast(builder, calibrate(builder, scores, fold, count), dtypes.FLOAT64))
        p = a.average(builder, parts)
        return {"choice": a.top(builder, p), "predict_proba": p}

    return around(fitted, members, emit, fitted.classes)


def _class_by_class(builder: Builder, scores: str, fold: dict[str, Any], count: int) -> str:
    """A class that the fold's classifier never saw has no curve, and gets nothing."""
    parts = [
        cast(builder, _curve(builder, a.pick(builder, scores, [i]), **curve), dtypes.FLOAT64)
        for i, curve in enumerate(fold["curves"])
    ]
    if count == 2:
        return a.with_complement(builder, parts[0])
    p = a.placed(builder, a.side_by_side(builder, parts), fold["positions"][: len(parts)], count)
    return a.normalized(builder, p, 1 / count)


def _curve(builder: Builder, x: str, **curve: Any) -> str:
    if "knots" not in curve:
        x = cast(builder, x, np.result_type(builder.tensor(x).dtype, curve["slope"]))
        line = a.compute(builder, "Mul", x, -curve["slope"])
        return a.compute(builder, "Sigmoid", a.compute(builder, "Sub", line, curve["intercept"]))
    knots, values = curve["knots"], curve["values"].astype(curve["knots"].dtype)
    if not len(knots) or knots.shape != (len(values),) or not (np.diff(knots) > 0).all():
        raise ModelError("the knots of an isotonic calibration do not rise, or lack their values")
    return builder.emit("Interpolate", [cast(builder, x, knots.dtype)], knots=knots, values=values)


def _tempered(builder: Builder, scores: str, fold: dict[str, Any], count: int) -> str:
    if len(fold["positions"]) != count:
        raise UnsupportedError("temperature scaling of a fold that lacks a class is not supported")
    if fold["response"] == "predict_proba":
        p = a.with_complement(builder, scores) if count == 2 else scores
        scores = a.compute(builder, "Log", a.compute(builder, "Add", p, _LEAST_PROBABILITY))
    elif count == 2:
        scores = a.side_by_side(builder, [a.compute(builder, "Neg", scores), scores])
    slope = fold["curves"][0]["slope"]
    scores = cast(builder, scores, np.result_type(builder.tensor(scores).dtype, slope))
    return builder.emit("Softmax", [a.compute(builder, "Mul", scores, slope)], axis=1)
