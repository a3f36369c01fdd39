"""GradientBoostingClassifier and GradientBoostingRegressor."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native import libraries
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import links, nodes
from gpurt.importers.sklearn.models.arithmetic import as_columns, clip, compute, pick, row_sums
from gpurt.importers.sklearn.models.members import answer
from gpurt.importers.sklearn.models.versions import release
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Scoring
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast


def _keep(model: Any) -> dict[str, Any]:
    """It starts from a constant, or from the answers of `init`, kept `clip` away from 0 and 1."""
    members, init = model.estimators_, model.init_
    trees = [nodes.tree_arrays(m, model.learning_rate * m.tree_.value) for m in members.flat]
    is_dummy = type(init).__module__ == "sklearn.dummy" and init.strategy != "stratified"
    if is_dummy or isinstance(init, str):
        init, (base,) = None, model._raw_predict_init(np.zeros((1, model.n_features_in_)))
    else:
        base = np.zeros(members.shape[1])
    return {
        "trees": nodes.packed(nodes.started(trees, base)),
        "outputs": len(base),
        "init": init,
        "clip": float(np.finfo(np.float32 if release() < (1, 8) else np.float64).eps),
        "link": links.link_of(model._loss),
        "classes": getattr(model, "classes_", None),
    }


@model("GradientBoostingClassifier", "GradientBoostingRegressor", keep=_keep)
def boosting(fitted: Fitted) -> Estimator:
    count, raw = fitted.outputs, Scoring(np.zeros(fitted.outputs), dtypes.FLOAT64)
    ensemble = nodes.unpacked(fitted.trees, fitted.width, count)
    init = fitted.init and libraries.restore(fitted.init)

    def emit(table: Table) -> Answers:
        builder, table = table.builder, nodes.rounded(table, fitted.kind, allow_nan=False)
        x = table.matrix(dtypes.FLOAT32)
        answers = nodes.explanations(builder, x, ensemble, raw)
        scorer: links.Scorer = partial(ensemble.scores, builder, x)
        if init:
            start = _start(builder, init.emit(table), fitted)
            margins = compute(builder, "Add", start, *scorer(raw))
            scorer = links.linear_scorer(builder, margins, np.eye(count))
            answers = {"apply": answers["apply"]}
        if fitted.classes is None:
            return answers | links.regression(builder, scorer, raw, fitted.link)
        link, classes = fitted.link, len(fitted.classes)
        return answers | links.classification(builder, scorer, raw, link, classes, zero_wins=True)

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes)


def _start(builder: Builder, init: Answers, fitted: Fitted) -> str:
    """The margins, `[rows, outputs]`, that would give the initial estimator's answers."""
    if fitted.classes is None:
        return as_columns(builder, answer(init, "predict"))
    p = cast(builder, answer(init, "predict_proba"), dtypes.FLOAT64)
    p = clip(builder, p, fitted.clip, 1 - fitted.clip)
    if fitted.link == "softmax":
        logs = compute(builder, "Log", p)
        mean = compute(builder, "Div", row_sums(builder, logs), len(fitted.classes))
        return compute(builder, "Sub", logs, mean)
    p = pick(builder, p, [1])
    logit = compute(builder, "Log", compute(builder, "Div", p, compute(builder, "Sub", 1, p)))
    return compute(builder, "Div", logit, 2) if fitted.link == "half_logit" else logit
