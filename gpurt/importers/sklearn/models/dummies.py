"""DummyClassifier and DummyRegressor, which give every row the same answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models.arithmetic import exceeds, rows_of
from gpurt.importers.sklearn.registry import model

_ANY_ROW = np.zeros((1, 1))


def _keep_classifier(model: Any) -> dict[str, Any]:
    if model.strategy in ("stratified", "uniform"):
        raise UnsupportedError(f"a DummyClassifier's strategy {model.strategy!r} answers at random")
    if model.n_outputs_ > 1:
        raise UnsupportedError("a DummyClassifier of several outputs is not supported")
    p = model.predict_proba(_ANY_ROW)
    return {"answers": {"choice": p.argmax(axis=1), "predict_proba": p}, "classes": model.classes_}


def _keep_regressor(model: Any) -> dict[str, Any]:
    y = model.constant_
    return {"answers": {"predict": y[:, 0] if model.n_outputs_ == 1 else y}, "classes": None}


@model("DummyClassifier", keep=_keep_classifier)
@model("DummyRegressor", keep=_keep_regressor)
def dummy(fitted: Fitted) -> Estimator:
    if fitted.width is None:
        raise UnsupportedError(f"a {fitted.kind} that did not count its features is not supported")

    def emit(table: Table) -> Answers:
        builder = table.builder
        zeros = exceeds(builder, table.take([0]).matrix(dtypes.FLOAT64), np.inf)
        return {method: rows_of(builder, row, zeros) for method, row in fitted.answers.items()}

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes)
