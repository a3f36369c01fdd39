"""What each objective makes of its margins, and of the base score that they start from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError, UnsupportedError
from gpurt.ml.scoring import Transform
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast

_EPSILON = np.float32(1e-6)


@dataclass(frozen=True)
class Objective:
    """A prediction is `finish(transform(margins))`. All its arithmetic is in float32."""

    margins_of: Callable[[np.ndarray], np.ndarray] = lambda base_score: base_score
    transform: Transform = Transform.NONE
    finish: Callable[[Builder, str], str] = lambda builder, scores: scores
    picks_class: bool = False  # it predicts the position of the greatest margin instead


def exceeds(builder: Builder, x: str, threshold: float, dtype: np.dtype) -> str:
    """Ones and zeros."""
    bound = builder.graph.add_constant("threshold", np.array(threshold, np.float32))
    return cast(builder, builder.emit("Greater", [x, bound], dtypes.BOOL), dtype)


def _logit(probability: np.ndarray) -> np.ndarray:
    if not ((probability >= 0) & (probability <= 1)).all():
        raise ModelError(f"its base score is {probability}, expected probabilities")
    return -np.log(1 / probability - 1)


def _clipped_logit(probability: np.ndarray) -> np.ndarray:
    return np.clip(_logit(probability), *_logit(np.array([_EPSILON, 1 - _EPSILON])))


def _sorted(builder: Builder, x: str) -> str:
    count = builder.graph.add_constant("count", np.array((builder.tensor(x).shape or ())[1:]))
    return builder.emit_many("TopK", [x, count], [None, dtypes.INT64], axis=1, largest=0)[0]


def _gap_margins(expectiles: np.ndarray) -> np.ndarray:
    gaps = np.maximum(np.diff(expectiles) - _EPSILON, _EPSILON)
    return np.concatenate([expectiles[:1], gaps + np.log(-np.expm1(-gaps))])


def _expectiles(builder: Builder, x: str) -> str:
    """The first margin is an expectile, and each of the others gives the gap up to the next."""
    constant, count = builder.graph.add_constant, (builder.tensor(x).shape or ())[1]
    assert isinstance(count, int)
    least = constant("least", np.array(_EPSILON))
    gaps = builder.emit("Add", [builder.emit("Softplus", [x]), least])
    steps = builder.emit(
        "Where", [constant("first", np.arange(count) == 0), x, gaps], dtypes.FLOAT32
    )
    return builder.emit("CumSum", [steps, constant("axis", np.array(1))], exclusive=0, reverse=0)


_LOGISTIC = "binary:logistic", "reg:logistic"
_LOGARITHMIC = "count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox"
_PLAIN = ["reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"]
_PLAIN += ["reg:absoluteerror", "reg:quantileerror", "binary:logitraw"]
_PLAIN += ["rank:map", "rank:ndcg", "rank:pairwise"]

_OBJECTIVES = {
    **dict.fromkeys(_PLAIN, Objective()),
    **dict.fromkeys(_LOGISTIC, Objective(_logit, Transform.LOGISTIC)),
    **dict.fromkeys(_LOGARITHMIC, Objective(np.log, finish=lambda b, x: b.emit("Exp", [x]))),
    "binary:hinge": Objective(finish=lambda builder, x: exceeds(builder, x, 0, dtypes.FLOAT32)),
    "multi:softprob": Objective(transform=Transform.SOFTMAX),
    "multi:softmax": Objective(transform=Transform.SOFTMAX, picks_class=True),
    "reg:expectileerror": Objective(_gap_margins, finish=_expectiles),
}
_CHANGED_IN = {
    (3, 2): dict.fromkeys(_LOGISTIC, Objective(_clipped_logit, Transform.LOGISTIC)),
    (3, 4): {"reg:quantileerror": Objective(finish=_sorted)},
}


def objective_named(name: str, version: tuple[int, ...]) -> Objective:
    """As that version of XGBoost has it."""
    known = dict(_OBJECTIVES)
    for since, changed in _CHANGED_IN.items():
        known |= changed if version >= since else {}
    if name not in known:
        raise UnsupportedError(f"the objective {name!r:.60} is not supported")
    return known[name]
