"""How a booster predicts, on its own or inside one of XGBoost's scikit-learn estimators."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers
from gpurt.importers.native.table import Table, flat
from gpurt.importers.xgboost.booster import Booster
from gpurt.importers.xgboost.document import Document
from gpurt.importers.xgboost.objectives import exceeds
from gpurt.ml.scoring import Mirror, Transform
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast


@dataclass(frozen=True)
class Wrapper:
    """What an estimator adds to its booster. The defaults are a bare booster's ways."""

    classifies: bool = False
    best_iteration: int | None = None  # the last round that counts
    missing: float = math.nan

    @classmethod
    def that_saved(cls, document: Document) -> Wrapper:
        attributes = document["learner"]["attributes"]
        if "scikit_learn" not in attributes:
            return cls()
        settings = Document.parse(attributes.get("scikit_learn", str).encode())
        kind = settings.get("_estimator_type", str | None)
        if kind not in ("classifier", "regressor", "ranker", None):
            raise UnsupportedError(f"estimators of the type {kind!r:.60} are not supported")
        if "_le" in settings:
            raise UnsupportedError("the label encoder of XGBoost 1.5 and older is not supported")
        best = attributes.count("best_iteration") if "best_iteration" in attributes else None
        missing = settings.get("missing", int | float | None)  # only XGBoost 1 saved it
        return cls(kind == "classifier", best, math.nan if missing is None else float(missing))


def answers(booster: Booster, wrapper: Wrapper, table: Table) -> Answers:
    builder, x = table.builder, booster.matrix(table, wrapper.missing)
    predict = _classification if wrapper.classifies else _prediction
    return predict(builder, booster, x) | booster.explanations(builder, x)


def _linked(builder: Builder, booster: Booster, x: str) -> str:
    (scores,) = booster.scores(builder, x, transform=booster.objective.transform)
    return booster.objective.finish(builder, scores)


def _chosen(builder: Builder, booster: Booster, x: str, mirror: Mirror) -> tuple[str, ...]:
    """The class with the greatest margin, and every class's probability."""
    labels, transform = np.arange(2 if mirror else len(booster.base)), booster.objective.transform
    return booster.scores(builder, x, transform=transform, mirror=mirror, labels=labels)


def _prediction(builder: Builder, booster: Booster, x: str) -> Answers:
    if booster.objective.picks_class:
        choice, _ = _chosen(builder, booster, x, Mirror.NONE)
        return {"predict": cast(builder, choice, dtypes.FLOAT32)}
    return {"predict": flat(builder, _linked(builder, booster, x))}


def _classification(builder: Builder, booster: Booster, x: str) -> Answers:
    """XGBClassifier takes whatever its objective predicts for probabilities."""
    objective, outputs = booster.objective, len(booster.base)
    if booster.classes > 2 or objective.picks_class:
        if objective.transform != Transform.SOFTMAX:
            raise UnsupportedError("more than two classes need multi:softprob or multi:softmax")
        choice, scores = _chosen(builder, booster, x, Mirror.NONE)
    elif outputs > 1:  # several labels, each of which a row has or lacks
        scores = _linked(builder, booster, x)
        return {"predict": exceeds(builder, scores, 0.5, dtypes.FLOAT64), "predict_proba": scores}
    elif objective.transform == Transform.LOGISTIC:
        choice, scores = _chosen(builder, booster, x, Mirror.MARGIN)
    else:
        second = _linked(builder, booster, x)
        one = builder.graph.add_constant("one", np.ones((), np.float32))
        scores = builder.emit("Concat", [builder.emit("Sub", [one, second]), second], axis=1)
        choice = flat(builder, exceeds(builder, second, 0.5, dtypes.INT64))
    return {"choice": choice, "predict_proba": scores}
