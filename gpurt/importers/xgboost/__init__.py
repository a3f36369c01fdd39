"""XGBoost's models, from its JSON and UBJSON files and from its fitted objects."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.estimator import Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.xgboost.booster import Booster
from gpurt.importers.xgboost.document import Document
from gpurt.importers.xgboost.wrapper import Wrapper, answers

_CLASSIFIERS = "XGBClassifier", "XGBRFClassifier"
_KINDS = "Booster", "XGBModel", "XGBRegressor", "XGBRFRegressor", "XGBRanker", *_CLASSIFIERS


def read(content: bytes) -> Estimator:
    document = Document.parse(content)
    if "learner" not in document:
        others = "save CatBoost's as .cbm, and LightGBM's with save_model"
        raise UnsupportedError(
            f"it is JSON, but not a model as XGBoost's save_model writes one; {others}"
        )
    return _estimator("XGBoost model", document, Wrapper.that_saved(document))


def describe(model: Any) -> Fitted:
    if (kind := type(model).__name__) not in _KINDS:
        raise UnsupportedError(f"xgboost's {kind} is not supported, only {', '.join(_KINDS)}")
    try:
        saved = (model if kind == "Booster" else model.get_booster()).save_raw("ubj")
    except ValueError as error:
        raise ModelError(f"the {kind} is not fitted") from error
    fields: dict[str, Any] = {"missing": math.nan, "best_iteration": None}
    if kind != "Booster":
        fields["missing"] = math.nan if model.missing is None else float(model.missing)
        fields["best_iteration"] = getattr(model, "best_iteration", None)
    return Fitted(library="xgboost", kind=kind, saved=saved, **fields)


def restore(fitted: Fitted) -> Estimator:
    wrapper = Wrapper(fitted.kind in _CLASSIFIERS, fitted.best_iteration, fitted.missing)
    return _estimator(fitted.kind, Document.parse(fitted.saved), wrapper)


def _estimator(title: str, document: Document, wrapper: Wrapper) -> Estimator:
    booster = Booster.read(document, wrapper.best_iteration)
    dtype = np.int32 if booster.objective.picks_class else np.int64  # as `predict` gives them
    classes = np.arange(max(booster.classes, 2), dtype=dtype) if wrapper.classifies else None
    emit, features = partial(answers, booster, wrapper), booster.features
    return Estimator(title, features.width, features.names, emit, classes, absent=math.nan)
