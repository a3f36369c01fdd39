"""MLPClassifier and MLPRegressor."""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import links
from gpurt.importers.sklearn.models.arithmetic import compute
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Scoring

_LAYERS = ["coefs_", "intercepts_", "activation", "out_activation_"]
_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}
_LINKS = {"identity": "identity", "exp": "log", "logistic": "logit", "softmax": "softmax"}


@model("MLPRegressor", keep=_LAYERS)
@model("MLPClassifier", keep=[*_LAYERS, "classes_"])
def perceptron(fitted: Fitted) -> Estimator:
    activation, link = _ACTIVATIONS.get(fitted.activation), _LINKS.get(fitted.out_activation_)
    if activation is None or link is None:
        name = fitted.out_activation_ if activation else fitted.activation
        raise UnsupportedError(f"the activation {name!r} is not supported")
    classes = getattr(fitted, "classes_", None)
    *hidden, (weights, base) = zip(fitted.coefs_, fitted.intercepts_, strict=True)

    def emit(table: Table) -> Answers:
        builder = table.builder
        dtype = table.dtype if weights.dtype == dtypes.FLOAT32 else dtypes.FLOAT64
        x = table.finite(dtype, fitted.kind).matrix(dtype)
        for matrix, bias in hidden:
            x = compute(builder, "Add", compute(builder, "MatMul", x, matrix), bias)
            x = compute(builder, activation, x)
        scorer = links.linear_scorer(builder, x, weights)
        raw = Scoring(base.astype(np.float64), dtype)
        if classes is None:
            return links.regression(builder, scorer, raw, link)
        if link == "logit" and len(base) > 1:
            answers = links.tagging(builder, scorer, raw)
        else:
            answers = links.classification(builder, scorer, raw, link, len(classes))
        return links.without(answers, "decision_function")

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, classes)
