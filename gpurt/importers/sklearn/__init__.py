"""Fitted scikit-learn models and pipelines."""

from __future__ import annotations

from typing import Any

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.estimator import Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.sklearn import models, transformers  # noqa: F401
from gpurt.importers.sklearn.registry import entry_of


def describe(model: Any) -> Fitted:
    """Besides its own fields, each has `width` and `names`, which are None if it lacks them."""
    kind = type(model).__name__
    keep = entry_of(kind).keep
    try:
        fields = keep(model) if callable(keep) else {name: getattr(model, name) for name in keep}
    except AttributeError as error:
        raise ModelError(f"the {kind} is not fitted, or is of another version: {error}") from error
    names = getattr(model, "feature_names_in_", None)
    width = getattr(model, "n_features_in_", None)
    shared = {"width": width, "names": None if names is None else list(map(str, names))}
    return Fitted(library="sklearn", kind=kind, **shared | fields)


def restore(fitted: Fitted) -> Estimator:
    if (function := entry_of(fitted.kind).restore) is None:
        raise UnsupportedError(f"{fitted.kind} only transforms; end a Pipeline with a model")
    return function(fitted)
