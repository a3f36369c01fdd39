"""LightGBM's text files, its `Booster`, and its scikit-learn models."""

from __future__ import annotations

from typing import Any

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.lightgbm.booster import Booster, Emitter
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table

_KINDS = "Booster", "LGBMClassifier", "LGBMRegressor", "LGBMRanker", "LGBMModel"


def describe(model: Any) -> Fitted:
    if (kind := type(model).__name__) not in _KINDS:
        raise UnsupportedError(f"LightGBM's {kind} is not supported, only {', '.join(_KINDS)}")
    booster, fields = model, {}
    if kind != "Booster":
        if (booster := getattr(model, "booster_", None)) is None:
            raise ModelError(f"the {kind} is not fitted")
        if str(model.get_params().get("pred_early_stop")).lower() in ("true", "+"):
            raise UnsupportedError("LightGBM's pred_early_stop is not supported")
    if kind == "LGBMClassifier":
        fields = {
            "classes": model.classes_,
            "custom_objective": callable(model.objective_),
            "has_decision_function": hasattr(model, "decision_function"),
        }
    return Fitted(library="lightgbm", kind=kind, text=_text_of(booster).encode(), **fields)


def _text_of(booster: Any) -> str:
    """It ends at the best iteration, as the booster's predictions do."""
    text = booster.model_to_string()
    if not hasattr(booster, "train_set"):
        return text
    # One that can still be trained has not been through its text, which rounds the sigmoid.
    slope = float(booster.params.get("sigmoid") or 1)
    return text.replace(f" sigmoid:{slope:g}\n", f" sigmoid:{slope!r}\n", 1)


def restore(fitted: Fitted) -> Estimator:
    booster, is_classifier = Booster(fitted.text), fitted.kind == "LGBMClassifier"

    def emit(table: Table) -> Answers:
        emitter = Emitter(booster, table)
        answers = emitter.explanations()
        if not is_classifier:
            return answers | {"predict": emitter.prediction()}
        if fitted.has_decision_function:
            answers["decision_function"] = emitter.raw_score()
        if fitted.custom_objective:  # whose link is unknown, so both methods give raw scores
            return answers | dict.fromkeys(["predict", "predict_proba"], emitter.prediction())
        answers["choice"], answers["predict_proba"] = emitter.classification()
        return answers

    classes = fitted.classes if is_classifier else None
    return Estimator(fitted.kind, booster.width, booster.names, emit, classes)


def read(content: bytes) -> Estimator:
    """No file says what wrapped it, so it predicts as a `Booster`, and may give probabilities."""
    booster = Booster(content)

    def emit(table: Table) -> Answers:
        emitter = Emitter(booster, table)
        answers = emitter.explanations() | {"predict": emitter.prediction()}
        if booster.link.classifies:
            _, answers["predict_proba"] = emitter.classification()
        return answers

    return Estimator("LightGBM model", booster.width, booster.names, emit)
