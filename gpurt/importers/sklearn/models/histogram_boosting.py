"""HistGradientBoostingClassifier and HistGradientBoostingRegressor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import links, nodes
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Scoring


def _keep(model: Any) -> dict[str, Any]:
    """A hidden encoder turns categories into codes, and moves those features to the front."""
    predictors = [predictor for stage in model._predictors for predictor in stage]
    order, categories = np.arange(model.n_features_in_), {}
    if model._preprocessor is not None:
        order = np.argsort(~model.is_categorical_, kind="stable")
        learnt = model._preprocessor.named_transformers_["encoder"].categories_
        categories = dict(zip(order.tolist(), learnt, strict=False))
    trees = [_arrays(predictor.nodes, order) for predictor in predictors]
    base = model._baseline_prediction.ravel()
    return {
        "trees": nodes.packed(nodes.started(trees, base)) | _sets(predictors),
        "categories": categories,
        "outputs": len(base),
        "link": links.link_of(model._loss),
        "classes": getattr(model, "classes_", None),
    }


def _arrays(records: np.ndarray, order: np.ndarray) -> nodes.Arrays:
    return {
        "is_split": records["is_leaf"] == 0,
        "left": records["left"],
        "right": records["right"],
        "feature": order[records["feature_idx"]],
        "threshold": records["num_threshold"],
        "missing_goes_left": records["missing_go_to_left"],
        "value": records["value"][:, None],
        "cover": records["count"],
    }


def _sets(predictors: Sequence[Any]) -> nodes.Arrays:
    """The categorical splits, and the codes that each sends left."""
    tests = [(p.nodes["is_categorical"] != 0) & (p.nodes["is_leaf"] == 0) for p in predictors]
    pairs = zip(predictors, tests, strict=True)
    words = np.concatenate([p.raw_left_cat_bitsets[p.nodes["bitset_idx"][at]] for p, at in pairs])
    owners, codes = np.unpackbits(
        words.astype("<u4").view(np.uint8), 1, bitorder="little"
    ).nonzero()
    splits = np.flatnonzero(np.concatenate(tests))
    fields = {"set_node": splits, "member_node": splits[owners], "member_value": codes}
    return {name: nodes.narrowed(values) for name, values in fields.items()}


@model("HistGradientBoostingClassifier", "HistGradientBoostingRegressor", keep=_keep)
def histogram_boosting(fitted: Fitted) -> Estimator:
    ensemble = nodes.unpacked(fitted.trees, fitted.width, fitted.outputs)
    raw = Scoring(np.zeros(fitted.outputs), dtypes.FLOAT64)
    encoders = {feature: _encoder(learnt) for feature, learnt in fitted.categories.items()}

    def emit(table: Table) -> Answers:
        builder, columns = table.builder, [table.take([i]) for i in range(len(table))]
        for feature, encoder in encoders.items():
            columns[feature] = table.of(columns[feature].lookup(*encoder))
        x = Table.beside(*columns).matrix(dtypes.FLOAT64)
        answers = nodes.explanations(builder, x, ensemble, raw)
        scorer = partial(ensemble.scores, builder, x)
        if fitted.classes is None:
            return answers | links.regression(builder, scorer, raw, fitted.link)
        return answers | links.classification(
            builder, scorer, raw, fitted.link, len(fitted.classes)
        )

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, fitted.classes)


def _encoder(learnt: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """As `Table.lookup` takes it. NaN and unseen categories are missing, but None is learnt."""
    keys = [key for key in learnt.tolist() if key is not None and key == key]
    if len(learnt) > len(keys) + 1:
        raise UnsupportedError("a feature has both None and NaN among its categories")
    null = len(keys) if None in learnt.tolist() else np.nan
    return keys, np.array([*range(len(keys)), np.nan, null])
