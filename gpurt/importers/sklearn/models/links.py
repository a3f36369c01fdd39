"""From the margins of a linear model, a network or boosted trees to the answers of its methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.importers.native.estimator import Answers
from gpurt.importers.native.table import flat
from gpurt.importers.sklearn.models.arithmetic import clip, compute, exceeds, normalized
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform
from gpurt.ops.builder import Builder
from gpurt.ops.ml.common import emit_model

# Emits a `Forest` or a `Linear` that ends in this scoring.
Scorer = Callable[[Scoring], tuple[str, ...]]

_LINKS = {
    "IdentityLink": "identity",
    "LogLink": "log",
    "LogitLink": "logit",
    "HalfLogitLink": "half_logit",
    "MultinomialLogit": "softmax",
}
_TRANSFORMS = {
    None: Transform.NONE,
    "modified_huber": Transform.NONE,
    "logit": Transform.LOGISTIC,
    "half_logit": Transform.LOGISTIC,
    "softmax": Transform.SOFTMAX,
}


def link_of(loss: Any) -> str:
    """Our name for the link function of one of scikit-learn's losses."""
    if (kind := type(loss.link).__name__) not in _LINKS:
        raise UnsupportedError(f"the link function {kind} is not supported")
    return _LINKS[kind]


def linear_scorer(builder: Builder, x: str, weights: np.ndarray) -> Scorer:
    return lambda s: emit_model(builder, "Linear", x, s.labels, weights=weights, scoring=s)


def regression(
    builder: Builder, scorer: Scorer, raw: Scoring, link: str, is_matrix: bool = False
) -> Answers:
    """With `is_matrix`, even one output is predicted as a column."""
    if link not in ("identity", "log"):
        raise UnsupportedError(f"a regressor's link function {link!r} is not supported")
    (margin,) = scorer(raw)
    y = compute(builder, "Exp", margin) if link == "log" else margin
    return {"predict": y if is_matrix else flat(builder, y), "margin": flat(builder, margin)}


def classification(
    builder: Builder,
    scorer: Scorer,
    raw: Scoring,
    link: str | None,
    classes: int,
    zero_wins: bool = False,
) -> Answers:
    """A lone margin is that of the second class, which it chooses at zero only if `zero_wins`.

    A `link` of None gives no probabilities.
    """
    if classes < 2:
        raise UnsupportedError("a classifier that was fitted on one class is not supported")
    scoring = replace(raw, transform=_TRANSFORMS[link], labels=np.arange(classes))
    if link == "half_logit":
        scoring = replace(scoring, base=2 * raw.base, divisor=0.5, aggregate=Aggregate.AVERAGE)
    if len(raw.base) == 1:
        base = np.nextafter(scoring.base, np.inf) if zero_wins else scoring.base
        scoring = replace(scoring, base=base, mirror=Mirror.MARGIN)
    choice, p = scorer(scoring)

    if link == "modified_huber":
        p = compute(builder, "Div", compute(builder, "Add", clip(builder, p, -1, 1), 1), 2)
    if classes > 2 and link in (
        "logit",
        "modified_huber",
    ):  # each class was fitted against the rest
        p = normalized(builder, p, 1 / classes)
    margin = flat(builder, *scorer(raw))
    answers: Answers = {"choice": choice, "decision_function": margin, "margin": margin}
    return answers if link is None else answers | {"predict_proba": p}


def tagging(builder: Builder, scorer: Scorer, raw: Scoring) -> Answers:
    """For a multilabel classifier, which says of every class whether a row is in it."""
    (margin,) = scorer(raw)
    answers: Answers = {"margin": margin, "decision_function": margin}
    p = compute(builder, "Sigmoid", margin)
    return answers | {"choice": exceeds(builder, margin, 0), "predict_proba": p}


def without(answers: Answers, method: str) -> Answers:
    return {name: answer for name, answer in answers.items() if name != method}
