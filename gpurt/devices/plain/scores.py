"""From raw scores to labels and transformed scores. Each step is in double, and then rounded."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.plain import libm
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform


def prepare(xp: Namespace, scoring: Scoring) -> Callable[[Array], tuple[Array, ...]]:
    def rounded(x: Array) -> Array:
        return x.astype(scoring.dtype).astype(np.float64)

    def finish(raw: Array) -> tuple[Array, ...]:
        x = raw[0].astype(np.float64)
        if scoring.aggregate >= Aggregate.MIN:
            x[np.isnan(x)] = 0
        x = rounded(x / scoring.divisor + scoring.base)
        if scoring.mirror:
            x = np.hstack([-x if scoring.mirror == Mirror.MARGIN else rounded(1 - x), x])
        scores = _transformed(x, scoring.transform, rounded).astype(scoring.dtype, order="C")
        if scoring.by_probability:
            if scoring.mirror:
                scores[:, 0] = 1 - scores[:, 1]
            x = scores
        return (scores,) if scoring.labels is None else (scoring.labels[_best(x)], scores)

    return finish


def _best(x: Array) -> Array:
    """Only a greater score takes the lead from the first, so NaN neither wins it nor loses it."""
    return np.where(np.isnan(x[:, 0]), 0, np.fmax(x, -np.inf).argmax(axis=1))


def _transformed(x: Array, transform: Transform, rounded: Callable[[Array], Array]) -> Array:
    if transform == Transform.NONE:
        return x
    if transform == Transform.LOGISTIC:
        return 1 / (1 + libm.exp(-x))
    if transform == Transform.PROBIT:
        x, a = 2 * x - 1, 0.147
        ln = libm.log((1 - x) * (1 + x))
        v = 2 / (3.14159 * a) + ln / 2
        return np.copysign(np.sqrt(2 * (np.sqrt(v * v - ln / a) - v)), x)
    negligible = 1e-7 if transform == Transform.SOFTMAX_ZERO else -1.0
    top = x.max(axis=1, keepdims=True, where=abs(x) > negligible, initial=-np.inf)
    powers = rounded(np.where(abs(x) <= negligible, 0, libm.exp(x - top)))
    total = powers.cumsum(axis=1)[:, -1:]  # in order, which `sum` is not
    return np.where(total == 0, 1 / x.shape[1], powers / total)
