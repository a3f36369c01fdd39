"""Decision trees, and the forests that average them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native.ensembles import Ensemble
from gpurt.importers.native.estimator import Answers, Estimator
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.models import nodes
from gpurt.importers.sklearn.models.arithmetic import pick, side_by_side, top
from gpurt.importers.sklearn.registry import model
from gpurt.ml.scoring import Aggregate, Mirror, Scoring
from gpurt.ops.builder import Builder

_FAMILIES = "DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"
_EXACT_STEPS = 2**20  # sums of multiples of one over this are never rounded
_PLAIN_DENOMINATOR = 2520  # a multiple of 1 to 10
_NEVER = 1e-9


def _keep(model: Any) -> dict[str, Any]:
    members = [model] if hasattr(model, "tree_") else getattr(model, "estimators_", [model])
    trees = [nodes.tree_arrays(member, member.tree_.value) for member in members]
    return forest_fields(trees, getattr(model, "classes_", None), nodes.takes_nan(members[0]))


def forest_fields(trees: Sequence[nodes.Arrays], classes: Any, allow_nan: bool) -> dict[str, Any]:
    if isinstance(classes, np.ndarray) and len(classes) == 2 and _one_vote_decides(trees):
        trees = [tree | {"value": tree["value"][:, 1:]} for tree in trees]
    return {"trees": nodes.packed(trees), "classes": classes, "allow_nan": allow_nan}


def _one_vote_decides(trees: Sequence[nodes.Arrays]) -> bool:
    """Whether the votes for the second of two classes are enough to choose as scikit-learn does.

    A tie of thirds or fifths is broken by how each class's own sum is rounded. So both are kept
    if such votes occur, and a row has some chance of meeting only plain fractions in every tree.
    """
    is_exact, chance = True, 1.0
    for tree in trees:
        votes, cover = tree["value"][~tree["is_split"], 1], tree["cover"][~tree["is_split"]]
        is_exact = is_exact and not (votes * _EXACT_STEPS % 1).any()
        numerators = votes * _PLAIN_DENOMINATOR
        chance *= cover[np.abs(numerators - numerators.round()) < _NEVER].sum() / cover.sum()
    return is_exact or chance < _NEVER


@model(*(family + task for family in _FAMILIES for task in ("Classifier", "Regressor")), keep=_keep)
def forest(fitted: Fitted) -> Estimator:
    ensemble, classes = nodes.unpacked(fitted.trees, fitted.width), fitted.classes
    base, count = np.zeros(ensemble.trees.targets), len(ensemble.trees.roots)
    raw = Scoring(base, dtypes.FLOAT64, aggregate=Aggregate.AVERAGE, divisor=count)

    def emit(table: Table) -> Answers:
        builder = table.builder
        x = nodes.rounded(table, fitted.kind, fitted.allow_nan).matrix(dtypes.FLOAT32)
        if isinstance(classes, list):
            return _several_outputs(builder, x, ensemble, raw, classes)
        if classes is None:
            answers = nodes.explanations(builder, x, ensemble, raw)
            return answers | {"predict": answers["margin"]}
        mirror = Mirror.PROBABILITY if len(base) < len(classes) else Mirror.NONE
        scoring = replace(raw, mirror=mirror, labels=np.arange(len(classes)))
        choice, p = ensemble.scores(builder, x, scoring)
        answers = nodes.explanations(builder, x, ensemble, raw, len(base) == len(classes) == 2)
        return answers | {"choice": choice, "predict_proba": p}

    return Estimator(fitted.kind, fitted.width, fitted.names, emit, classes)


def _several_outputs(
    builder: Builder, x: str, ensemble: Ensemble, raw: Scoring, classes: list[np.ndarray]
) -> Answers:
    """A leaf's votes for each output are padded to the longest list of classes."""
    (votes,), stride = ensemble.scores(builder, x, raw), max(map(len, classes))
    spans = [range(i * stride, i * stride + len(own)) for i, own in enumerate(classes)]
    shares = [pick(builder, votes, span) for span in spans]
    choice = side_by_side(builder, [top(builder, p) for p in shares])
    leaves = ensemble.leaves(builder, x, dtypes.INT64)
    return {"choice": choice, "predict_proba": shares, "apply": leaves}
