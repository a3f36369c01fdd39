"""What each objective does to a raw score."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpurt.errors import ModelError, UnsupportedError
from gpurt.ml.scoring import Transform
from gpurt.ops.builder import Builder


class Link(NamedTuple):
    """`then(transform(slope * score))`."""

    transform: Transform = Transform.NONE
    slope: float = 1.0
    then: str | None = None  # an operator, or "sqrt" to undo that option
    classifies: bool = False

    def finish(self, builder: Builder, y: str) -> str:
        if self.then == "sqrt":
            return builder.emit("Mul", [y, builder.emit("Abs", [y])])
        return builder.emit(self.then, [y]) if self.then else y


def link_of(objective: str, outputs: int) -> Link:
    """From a line such as "multiclassova num_class:3 sigmoid:1"."""
    name, *words = objective.split(" ")
    options = dict(word.partition(":")[::2] for word in words if word)
    if unknown := set(options) - {"sqrt", "sigmoid", "num_class"}:
        raise UnsupportedError(f"the option {min(unknown)!r:.60} of {name!r:.60} is not supported")
    match name:
        case "regression" | "regression_l1" | "fair" | "quantile" | "mape":
            link = Link(then="sqrt" if "sqrt" in options else None)
        case "huber" | "lambdarank" | "rank_xendcg":
            link = Link()
        case "poisson" | "gamma" | "tweedie":
            link = Link(then="Exp")
        case "binary" | "multiclassova":
            link = Link(Transform.LOGISTIC, _sigmoid(options), classifies=True)
        case "multiclass":
            link = Link(Transform.SOFTMAX, classifies=True)
        case "cross_entropy" | "xentropy":
            link = Link(Transform.LOGISTIC, classifies=True)
        case "cross_entropy_lambda" | "xentlambda":
            link = Link(then="Softplus", classifies=True)
        case "custom":
            return Link()
        case _:
            raise UnsupportedError(f"LightGBM's objective {name!r:.60} is not supported")
    if int(options.get("num_class", 1)) != outputs:
        raise ModelError(f"its objective {objective!r:.60} does not have {outputs} outputs")
    return link


def _sigmoid(options: dict[str, str]) -> float:
    if not 0 < (slope := float(options.get("sigmoid", "nan"))) < math.inf:
        raise ModelError(f"its objective's sigmoid is {slope}, expected a positive number")
    return slope
