"""Linear models, generalised ones included."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import links
from gpurt.importers.sklearn.models.versions import release
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Scoring

_WITH_CV = ["Ridge", "Lasso", "ElasticNet", "Lars", "LassoLars", "OrthogonalMatchingPursuit"]
_WITH_CV += ["MultiTaskLasso", "MultiTaskElasticNet"]
_REGRESSORS = [*_WITH_CV, *(f"{kind}CV" for kind in _WITH_CV), "LinearRegression", "LassoLarsIC"]
_REGRESSORS += ["HuberRegressor", "QuantileRegressor", "TheilSenRegressor", "LinearSVR"]
_REGRESSORS += ["BayesianRidge", "ARDRegression"]


def _coefficients(model: Any) -> dict[str, Any]:
    coef = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    return {"coef": coef, "intercept": model.intercept_}


def _keep_regressor(model: Any) -> dict[str, Any]:
    return _coefficients(model) | {"link": "identity"}


def _keep_online(model: Any) -> dict[str, Any]:
    fields = _keep_regressor(model)
    return fields | {"coef": fields["coef"].ravel()}  # `sparsify` may have made it a row


def _keep_generalised(model: Any) -> dict[str, Any]:
    return _coefficients(model) | {"link": links.link_of(model._base_loss)}


@model(*_REGRESSORS, keep=_keep_regressor)
@model("SGDRegressor", "PassiveAggressiveRegressor", keep=_keep_online)
@model("PoissonRegressor", "GammaRegressor", "TweedieRegressor", keep=_keep_generalised)
def regressor(fitted: Fitted) -> Estimator:
    def emit(table: Table) -> Answers:
        scorer, raw = _margins(fitted, table)
        return links.regression(table.builder, scorer, raw, fitted.link, fitted.coef.ndim == 2)

    return Estimator(fitted.kind, fitted.width, fitted.names, emit)


def _keep_classifier(link: Callable[[Any], str | None]) -> Callable[[Any], dict[str, Any]]:
    return lambda model: _coefficients(model) | {"classes": model.classes_, "link": link(model)}


def _usual_link(model: Any) -> str:
    return "logit" if len(model.classes_) <= 2 else "softmax"


def _logistic_link(model: Any) -> str:
    """Until 1.8, `multi_class` and the solver could overrule the usual link."""
    scheme = getattr(model, "multi_class", None)
    if scheme == "multinomial":
        return "softmax"
    binary_solvers = ["liblinear", "newton-cholesky"] if release() < (1, 6) else ["liblinear"]
    against_rest = scheme == "ovr" or (scheme is not None and model.solver in binary_solvers)
    return "logit" if against_rest else _usual_link(model)


def _descent_link(model: Any) -> str | None:
    return {"log_loss": "logit", "modified_huber": "modified_huber"}.get(model.loss)


def _ridge_link(model: Any) -> str | None:
    return "multilabel" if model._label_binarizer.y_type_.startswith("multilabel") else None


@model("LogisticRegression", "LogisticRegressionCV", keep=_keep_classifier(_logistic_link))
@model("LinearDiscriminantAnalysis", keep=_keep_classifier(_usual_link))
@model("SGDClassifier", keep=_keep_classifier(_descent_link))
@model("RidgeClassifier", "RidgeClassifierCV", keep=_keep_classifier(_ridge_link))
@model("Perceptron", "PassiveAggressiveClassifier", keep=_keep_classifier(lambda _: None))
@model("LinearSVC", keep=_keep_classifier(lambda _: None))
def classifier(fitted: Fitted) -> Estimator:
    def emit(table: Table) -> Answers:
        scorer, raw = _margins(fitted, table)
        if fitted.link == "multilabel":
            return links.without(links.tagging(table.builder, scorer, raw), "predict_proba")
        return links.classification(table.builder, scorer, raw, fitted.link, len(fitted.classes))

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes)


def _margins(fitted: Fitted, table: Table) -> tuple[links.Scorer, Scoring]:
    """`x @ coef.T + intercept`, in the dtypes that numpy gives the product and the sum."""
    weights = np.atleast_2d(fitted.coef).T
    dtype = table.dtype if weights.dtype == dtypes.FLOAT32 else dtypes.FLOAT64
    x = table.finite(dtype, fitted.kind).matrix(dtype)
    base = np.zeros(weights.shape[1]) + fitted.intercept
    raw = Scoring(base, np.result_type(dtype, fitted.intercept))
    return links.linear_scorer(table.builder, x, weights), raw
