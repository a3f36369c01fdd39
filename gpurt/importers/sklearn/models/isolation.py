"""IsolationForest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table, flat
from gpurt.importers.sklearn.models import nodes
from gpurt.importers.sklearn.models.arithmetic import compute, where
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Aggregate, Scoring

# The offset is often the very score of some training rows. They are inliers, in whatever order a
# device adds up their paths.
_ROUNDING = 1e-14


def _keep(model: Any) -> dict[str, Any]:
    """A leaf votes its depth, plus the path that its training rows would still have needed."""
    is_subset, trees = model._max_features != model.n_features_in_, []
    for i, member in enumerate(model.estimators_):
        paths = model._decision_path_lengths[i] + model._average_path_length_per_tree[i] - 1.0
        features = model.estimators_features_[i] if is_subset else None
        trees.append(nodes.tree_arrays(member, paths, features))
    fields = {"trees": nodes.packed(trees), "allow_nan": nodes.takes_nan(model.estimators_[0])}
    return fields | {"samples": model._max_samples, "offset": model.offset_}


@model("IsolationForest", keep=_keep)
def isolation_forest(fitted: Fitted) -> Estimator:
    ensemble = nodes.unpacked(fitted.trees, fitted.width)
    count, usual = len(ensemble.trees.roots), _usual_path(fitted.samples)
    paths = Scoring(np.zeros(1), dtypes.FLOAT64, aggregate=Aggregate.AVERAGE, divisor=count)
    exponent = replace(paths, divisor=-count * usual) if usual else replace(paths, base=-np.ones(1))

    def emit(table: Table) -> Answers:
        if not fitted.allow_nan or table.is_sparse:
            table = table.finite(dtypes.FLOAT32, fitted.kind)
        builder, x = table.builder, table.matrix(dtypes.FLOAT32)
        power = compute(builder, "Pow", 2, flat(builder, *ensemble.scores(builder, x, exponent)))
        score = compute(builder, "Neg", power)
        decision = compute(builder, "Sub", score, fitted.offset)
        is_inlier = compute(builder, "Greater", decision, -_ROUNDING)
        return nodes.explanations(builder, x, ensemble, paths) | {
            "predict": where(builder, is_inlier, 1, -1, dtypes.INT64),
            "decision_function": decision,
            "score_samples": score,
        }

    return Estimator(fitted.kind, fitted.width, fitted.names, emit)


def _usual_path(samples: int) -> float:
    """The mean length of a failed search in a binary tree (Liu, Ting and Zhou, 2008)."""
    if samples <= 2:
        return samples - 1.0
    return 2.0 * (np.log(samples - 1.0) + np.euler_gamma) - 2.0 * (samples - 1.0) / samples
