"""From the sums of CatBoost's trees to what its wrappers answer, for each type of prediction."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.catboost import metadata
from gpurt.importers.catboost.cbm import Cbm
from gpurt.importers.catboost.features import Features
from gpurt.importers.catboost.trees import ensemble_of
from gpurt.importers.native.ensembles import Ensemble
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.table import Table, flat
from gpurt.ml.scoring import Mirror, Scoring, Transform
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast

_DIMENSIONS = {"Class": None, "RawFormulaVal": None, "Exponent": 1, "RMSEWithUncertainty": 2}


@dataclass(frozen=True, eq=False)
class _Model:
    features: Features
    ensemble: Ensemble
    raw: Scoring
    prediction_type: str
    loss: str
    threshold: float  # on the margin

    def emit(self, table: Table) -> Answers:
        builder, x = table.builder, self.features.matrix(table)
        (margin,) = self.ensemble.scores(builder, x, self.raw)
        answers: Answers = {
            "margin": flat(builder, margin),
            "apply": self.ensemble.leaves(builder, x, np.dtype(np.uint32)),
            "contributions": UnsupportedError("SHAP values of CatBoost models are not supported"),
        }
        if self.prediction_type == "Class":
            return answers | self._classified(builder, x, margin)
        return answers | {"predict": flat(builder, self._linked(builder, margin))}

    def _linked(self, builder: Builder, margin: str) -> str:
        if self.prediction_type == "RawFormulaVal":
            return margin
        if self.prediction_type == "Exponent":
            return builder.emit("Exp", [margin])
        # The mean, and the variance from the logarithm of the deviation.
        variance = builder.emit("Exp", [builder.emit("Add", [margin, margin])])
        is_mean = builder.graph.add_constant("is_mean", np.array([True, False]))
        return builder.emit("Where", [is_mean, margin, variance], dtypes.FLOAT64)

    def _classified(self, builder: Builder, x: str, margin: str) -> Answers:
        is_binary, is_multilabel = len(self.raw.base) == 1, self.loss in metadata.MULTILABEL
        if is_multilabel or (is_binary and self.threshold):
            threshold = builder.graph.add_constant("threshold", np.array(self.threshold))
            above = builder.emit("Greater", [margin, threshold], dtypes.BOOL)
            choice = flat(builder, cast(builder, above, dtypes.INT64))
            if is_binary:
                margin = builder.emit("Concat", [builder.emit("Neg", [margin]), margin], axis=1)
            key = "predict" if is_multilabel else "choice"  # flags, not names of classes
            return {key: choice, "predict_proba": builder.emit("Sigmoid", [margin])}

        apart = is_binary or self.loss == "MultiClassOneVsAll"
        scoring = replace(
            self.raw,
            transform=Transform.LOGISTIC if apart else Transform.SOFTMAX,
            mirror=Mirror.MARGIN if is_binary else Mirror.NONE,
            labels=np.arange(max(len(self.raw.base), 2)),
        )
        choice, probabilities = self.ensemble.scores(builder, x, scoring)
        if not is_binary:
            axes = builder.graph.add_constant("axes", np.array([1]))
            choice = builder.emit("Unsqueeze", [choice, axes])
        return {"choice": choice, "predict_proba": probabilities}


def estimator_of(model: Cbm, title: str, prediction_type: str) -> Estimator:
    if prediction_type not in _DIMENSIONS:
        raise UnsupportedError(f"CatBoost's prediction type {prediction_type!r} is not supported")
    if _DIMENSIONS[prediction_type] not in (None, model.dimension):
        raise ModelError(f"it has {model.dimension} outputs, which {prediction_type} cannot take")
    loss, features = metadata.loss_of(model.metadata), Features.of(model)
    ensemble, base = ensemble_of(model, features), model.bias
    labels, threshold, classifies = None, 0.0, prediction_type == "Class"
    if classifies and loss not in metadata.CLASSIFICATION | metadata.UNSTATED:
        raise UnsupportedError(f"a CatBoost classifier with the loss {loss!r:.60} is not supported")

    if classifies or loss in metadata.CLASSIFICATION | metadata.UNSTATED:
        is_multilabel = loss in metadata.MULTILABEL
        classes = metadata.classes_of(model.metadata, model.dimension, is_multilabel)
        if model.dimension > 1:
            ensemble, base = _with_unseen_classes(ensemble, base, classes)
        if classifies:
            labels, threshold = classes.labels, metadata.logit_threshold(model.metadata)
    raw = Scoring(base, dtypes.FLOAT64)
    emit = _Model(features, ensemble, raw, prediction_type, loss, threshold).emit
    return Estimator(title, features.width, features.names, emit, labels)


def _with_unseen_classes(
    ensemble: Ensemble, bias: np.ndarray, classes: metadata.Classes
) -> tuple[Ensemble, np.ndarray]:
    """A class that was named but not in the training data has a margin of minus infinity."""
    base = np.full(len(classes.labels), -np.inf)
    base[classes.trained] = bias
    targets = classes.trained[ensemble.trees.vote_target]
    trees = replace(ensemble.trees, vote_target=targets, targets=len(base))
    return replace(ensemble, trees=trees), base
