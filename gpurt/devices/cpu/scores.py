"""From raw scores to labels and transformed scores, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.jit import inner, jit
from gpurt.devices.cpu.support.llvm import keep_scalar
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform

_MIN, _MARGIN = Aggregate.MIN.value, Mirror.MARGIN.value
_, _SOFTMAX, _LOGISTIC, _SOFTMAX_ZERO, _PROBIT = (transform.value for transform in Transform)


def prepare(xp: Namespace, scoring: Scoring) -> Callable[[Array], tuple[Array, ...]]:
    classifies, columns, dtype = scoring.labels is not None, scoring.columns, scoring.dtype
    labels = np.array(np.zeros(columns, np.int64) if scoring.labels is None else scoring.labels)
    summing = int(scoring.aggregate), float(scoring.divisor), np.array(scoring.base)
    shaping = int(scoring.mirror), int(scoring.transform), scoring.by_probability
    loop = partial(_finish, *summing, *shaping, labels)

    def finish(raw: Array) -> tuple[Array, ...]:
        rows = raw.shape[1]
        chosen, scores = tape.empty(rows, np.int64), tape.empty((rows, columns), dtype)
        tape.run(loop, tape.contiguous(raw, np.float64), chosen, scores)
        return (chosen, scores) if classifies else (scores,)

    return finish


@jit
def _finish(
    aggregate: int,
    divisor: float,
    base: Any,
    mirror: int,
    transform: int,
    by_probability: bool,
    labels: Any,
    raw: Any,
    chosen: Any,
    out: Any,
) -> None:
    rows, count = out.shape
    for row in range(rows):
        for k in range(len(base)):
            score = raw[0, row, k]
            if aggregate >= _MIN and math.isnan(score):
                score = 0.0
            out[row, 1 if mirror else k] = score / divisor + base[k]
        if mirror:
            out[row, 0] = -out[row, 1] if mirror == _MARGIN else 1 - out[row, 1]

        chosen[row] = labels[_best(out, row)]
        if transform in (_SOFTMAX, _SOFTMAX_ZERO):
            _softmax(out, row, 1e-7 if transform == _SOFTMAX_ZERO else -1.0)
        elif transform:
            for k in range(count):
                keep_scalar()
                x = np.float64(out[row, k])
                out[row, k] = 1 / (1 + math.exp(-x)) if transform == _LOGISTIC else _probit(x)
        if by_probability:
            if mirror:
                out[row, 0] = 1 - out[row, 1]
            chosen[row] = labels[_best(out, row)]


@inner
def _best(out: Any, row: int) -> int:
    best = 0
    for k in range(1, out.shape[1]):
        best = k if out[row, k] > out[row, best] else best
    return best


@inner
def _softmax(out: Any, row: int, negligible: float) -> None:
    """A score no larger than `negligible` in size becomes zero, unless all are."""
    count, top, total = out.shape[1], -math.inf, 0.0
    for k in range(count):
        if abs(out[row, k]) > negligible:
            top = max(top, out[row, k])
    for k in range(count):
        out[row, k] = 0.0 if abs(out[row, k]) <= negligible else math.exp(out[row, k] - top)
        total += out[row, k]
    for k in range(count):
        keep_scalar()
        out[row, k] = 1 / count if total == 0 else out[row, k] / total


@inner
def _probit(p: float) -> float:
    """By Winitzki's approximation of the inverse error function, as other ONNX runtimes do."""
    x, a = 2.0 * p - 1, 0.147
    ln = math.log((1 - x) * (1 + x))
    v = 2 / (3.14159 * a) + ln / 2
    return math.copysign(math.sqrt(2 * (math.sqrt(v * v - ln / a) - v)), x)
