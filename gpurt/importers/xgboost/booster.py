"""A booster as its document states it: features, an objective, and trees or linear weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt import dtypes, limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.ensembles import Ensemble
from gpurt.importers.native.estimator import Answers
from gpurt.importers.native.table import Table, flat
from gpurt.importers.xgboost.document import Document
from gpurt.importers.xgboost.features import Features, coded_features, stored_categories
from gpurt.importers.xgboost.objectives import Objective, objective_named
from gpurt.importers.xgboost.trees import read_trees, tree_model
from gpurt.ml.columns import Action
from gpurt.ml.scoring import Scoring
from gpurt.ops.builder import Builder
from gpurt.ops.ml.common import emit_model

_OLDEST, _NEWEST_MAJOR = (1, 6), 3
_MISSING_ADDS_NOTHING = (Action.REPLACE, np.nan, 0.0)


@dataclass(frozen=True, eq=False)
class Booster:
    features: Features
    objective: Objective
    classes: int  # 0 unless the objective is a multi-class one
    base: np.ndarray  # float64; the margins before any tree or weight counts
    model: Ensemble | np.ndarray  # gblinear's weights are [features, outputs]

    @classmethod
    def read(cls, document: Document, best_iteration: int | None) -> Booster:
        version, learner = _version(document), document["learner"]
        parameters, booster = learner["learner_model_param"], learner["gradient_booster"]
        objective = objective_named(learner["objective"].get("name", str), version)
        width, classes = parameters.count("num_feature"), parameters.count("num_class")
        outputs = max(classes, parameters.count("num_target", 1), 1)
        if not 0 < width <= limits.MAX_FEATURES or outputs > limits.MAX_TARGETS:
            raise UnsupportedError(f"{width} features with {outputs} outputs are not supported")
        if len(names := learner.each("feature_names", str, [])) not in (0, width):
            raise ModelError(f"it has {len(names)} names for {width} features")
        base = _base_margins(parameters.get("base_score", str), objective, outputs)

        if (kind := booster.get("name", str)) == "gblinear":
            weights = booster["model"].numbers("weights", np.float32)
            if len(weights) != (width + 1) * outputs:
                raise ModelError(f"it has {len(weights)} weights, expected {(width + 1) * outputs}")
            weights = weights.reshape(width + 1, outputs)
            features = Features(width, names or None, frozenset(), {})
            # XGBoost starts every output of a linear booster from the first one's base score.
            return cls(features, objective, classes, base[:1] + weights[-1], weights[:-1])
        if kind not in ("gbtree", "dart"):
            raise UnsupportedError(f"the booster {kind!r:.60} is not supported")
        rounds = None if best_iteration is None else best_iteration + 1
        ensemble = read_trees(booster, width, outputs, rounds)
        categories = stored_categories(tree_model(booster), width, version)
        coded = coded_features(ensemble.trees, version)
        features = Features(width, names or None, coded, categories)
        return cls(features, objective, classes, base, ensemble)

    def matrix(self, table: Table, missing: float) -> str:
        """What `scores` and `explanations` read."""
        table = self.features.table(table, missing)
        if not isinstance(self.model, Ensemble):
            table = table.finite(dtypes.FLOAT32, "XGBoost's linear booster", allow_nan=True)
            table = table.apply([[_MISSING_ADDS_NOTHING]] * len(table), dtypes.FLOAT32)
        return table.matrix(dtypes.FLOAT32)

    def scores(self, builder: Builder, x: str, **details: Any) -> tuple[str, ...]:
        """The margins; or with the `details` of a `Scoring`, what that makes of them."""
        scoring = Scoring(self.base, dtypes.FLOAT32, **details)
        if isinstance(self.model, Ensemble):
            return self.model.scores(builder, x, scoring)
        return emit_model(builder, "Linear", x, scoring.labels, weights=self.model, scoring=scoring)

    def explanations(self, builder: Builder, x: str) -> Answers:
        answers: Answers = {"margin": flat(builder, *self.scores(builder, x))}
        if not isinstance(self.model, Ensemble):
            answers["apply"] = UnsupportedError("a linear booster has no leaves")
            answers["contributions"] = flat(builder, _terms(builder, x, self.model, self.base))
            return answers
        if not len(self.model.trees.roots):
            return answers
        answers["apply"] = self.model.leaves(builder, x, dtypes.FLOAT32)
        if self.model.leaf_cover is None:
            reason = (
                "SHAP values need the nodes' covers, which vector leaves have since XGBoost 3.2"
            )
            return answers | {"contributions": UnsupportedError(reason)}
        values = self.model.contributions(builder, x, self.base, dtypes.FLOAT32)
        answers["contributions"] = flat(builder, values)
        return answers


def _version(document: Document) -> tuple[int, ...]:
    version = tuple(document.numbers("version", np.int64)[:3].tolist())
    if not _OLDEST <= version < (_NEWEST_MAJOR + 1,):
        advice = "upgrade gpurt" if version > _OLDEST else "load and save it with a later XGBoost"
        name = ".".join(map(str, version))
        raise UnsupportedError(f"the format of XGBoost {name} is not supported; {advice}")
    return version


@np.errstate(all="ignore")
def _base_margins(base_score: str, objective: Objective, outputs: int) -> np.ndarray:
    """The base score is one number, or since XGBoost 3.1 a list with one for each output."""
    scores = np.array(base_score.strip("[]").split(","), np.float64).astype(np.float32)
    if len(scores) not in (1, outputs):
        raise ModelError(f"it has {len(scores)} base scores for {outputs} outputs")
    return objective.margins_of(np.resize(scores, outputs)).astype(np.float64)


def _terms(builder: Builder, x: str, weights: np.ndarray, base: np.ndarray) -> str:
    """`[rows, outputs, features + 1]` terms of a linear booster's sums."""
    constant = builder.graph.add_constant
    pads, one = constant("pads", np.array([0, 0, 0, 1])), constant("one", np.ones((), np.float32))
    padded = builder.emit("Pad", [x, pads, one], mode="constant")
    rows = builder.emit("Unsqueeze", [padded, constant("axes", np.array([1]))])
    factors = np.column_stack([weights.T, base]).astype(np.float32)
    return builder.emit("Mul", [rows, constant("weights", factors)])
