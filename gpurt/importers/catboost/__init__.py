"""CatBoost's .cbm files, and its fitted objects by way of the same bytes."""

from __future__ import annotations

from typing import Any

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.catboost import cbm, metadata
from gpurt.importers.catboost.predictions import estimator_of
from gpurt.importers.native.estimator import Estimator
from gpurt.importers.native.snapshot import Fitted

# What each wrapper's `predict` gives. A regressor goes by its own parameters.
_PREDICTION_TYPES = {
    "CatBoost": "RawFormulaVal",
    "CatBoostRanker": "RawFormulaVal",
    "CatBoostClassifier": "Class",
    "CatBoostRegressor": None,
}


def describe(model: Any) -> Fitted:
    if (kind := type(model).__name__) not in _PREDICTION_TYPES:
        raise UnsupportedError(f"catboost.{kind} is not supported")
    if not model.is_fitted():
        raise ModelError(f"the {kind} is not fitted")
    prediction_type = _PREDICTION_TYPES[kind] or model._get_default_prediction_type()
    content = bytes(model._serialize_model())
    return Fitted(library="catboost", kind=kind, cbm=content, prediction_type=prediction_type)


def restore(fitted: Fitted) -> Estimator:
    return estimator_of(cbm.parse(fitted.cbm), fitted.kind, fitted.prediction_type)


def read(content: bytes) -> Estimator:
    model = cbm.parse(content)
    prediction_type = metadata.prediction_type(metadata.loss_of(model.metadata))
    return estimator_of(model, "CatBoost model", prediction_type)
