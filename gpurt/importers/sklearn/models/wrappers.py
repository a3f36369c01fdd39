"""Models around one other model: searches, decision thresholds and transformed targets."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table, flat
from gpurt.importers.sklearn.models.arithmetic import as_columns, compute, pick, where
from gpurt.importers.sklearn.models.members import answer, around, first_method, response
from gpurt.importers.sklearn.registry import model, transform, transformer
from gpurt.ops.phrases import cast

_SEARCHES = "GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"

# Each step is an operator, and its operands after the prediction.
_INVERSES: list[tuple[Any, list[list[Any]]]] = [
    (None, []),
    (np.exp, [["Exp"]]),
    (np.expm1, [["Exp"], ["Sub", 1]]),
    (np.log, [["Log"]]),
    (np.square, [["Pow", 2]]),
    (np.sqrt, [["Sqrt"]]),
    (np.sinh, [["Sinh"]]),
    (np.reciprocal, [["Reciprocal"]]),
]


@model(*_SEARCHES, keep=lambda model: {"estimator": model.best_estimator_})
@model("FrozenEstimator", keep=["estimator"])
@model("RANSACRegressor", keep=lambda model: {"estimator": model.estimator_})
def delegate(fitted: Fitted) -> Estimator:
    inner = libraries.restore(fitted.estimator)
    return around(fitted, [inner], inner.emit, inner.classes)


@transformer("FrozenEstimator", keep=["estimator"])
def frozen_step(fitted: Fitted, table: Table) -> Table:
    return transform(fitted.estimator, table)


def _keep_threshold(model: Any) -> dict[str, Any]:
    if hasattr(model, "threshold"):
        inner = getattr(model, "estimator_", model.estimator)
        threshold, label = model.threshold, model.pos_label
    else:
        inner = model.estimator_
        threshold, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    is_auto = model.response_method == "auto"
    methods = ["predict_proba", "decision_function"] if is_auto else [model.response_method]
    method = first_method(inner, *methods)
    if isinstance(threshold, str):
        threshold = 0.5 if method == "predict_proba" else 0.0
    positive = 1 if label is None else inner.classes_.tolist().index(label)
    return {"estimator": inner, "response": method, "threshold": threshold, "positive": positive}


@model("FixedThresholdClassifier", "TunedThresholdClassifierCV", keep=_keep_threshold)
def thresholded(fitted: Fitted) -> Estimator:
    inner, positive = libraries.restore(fitted.estimator), int(fitted.positive == 1)

    def emit(table: Table) -> Answers:
        builder, answers, threshold = table.builder, inner.emit(table), fitted.threshold
        if positive:
            score = flat(builder, response(builder, answers, fitted.response))
        elif fitted.response == "decision_function":
            score = compute(builder, "Neg", answer(answers, fitted.response))
        else:
            score = pick(builder, answer(answers, fitted.response), 0)
            threshold -= 2.0**-53  # a forest's one tenth is 1 - 0.9 here, which is slightly less
        score = cast(builder, score, np.result_type(builder.tensor(score).dtype, threshold))
        reaches = compute(builder, "GreaterOrEqual", score, threshold)
        return answers | {"choice": where(builder, reaches, positive, 1 - positive, dtypes.INT64)}

    return around(fitted, [inner], emit, inner.classes)


def _keep_target(model: Any) -> dict[str, Any]:
    inverse, is_matrix = _inverse(model.transformer_), model._training_dim == 2
    return {"estimator": model.regressor_, "inverse": inverse, "is_matrix": is_matrix}


def _inverse(transformer: Any) -> list[list[Any]]:
    kind = type(transformer).__name__
    match kind if type(transformer).__module__.startswith("sklearn.") else None:
        case "StandardScaler":
            scale = [["Mul", transformer.scale_]] if transformer.with_std else []
            return scale + ([["Add", transformer.mean_]] if transformer.with_mean else [])
        case "MinMaxScaler":
            return [["Sub", transformer.min_], ["Div", transformer.scale_]]
        case "FunctionTransformer" if not transformer.inv_kw_args:
            for function, steps in _INVERSES:
                if transformer.inverse_func is function:
                    return steps
            kind = getattr(transformer.inverse_func, "__name__", kind)
    raise UnsupportedError(f"a target that is transformed back by {kind} is not supported")


@model("TransformedTargetRegressor", keep=_keep_target)
def transformed_target(fitted: Fitted) -> Estimator:
    inner = libraries.restore(fitted.estimator)

    def emit(table: Table) -> Answers:
        builder, answers = table.builder, inner.emit(table)
        y = as_columns(builder, answer(answers, "predict"))
        for op_type, *operands in fitted.inverse:
            y = compute(builder, op_type, y, *operands)
        return answers | {"predict": y if fitted.is_matrix else flat(builder, y)}

    return around(fitted, [inner], emit, None)
