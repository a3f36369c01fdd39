"""From raw scores to labels and transformed scores, on the GPU."""

from __future__ import annotations

from collections.abc import Callable

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.ml.scoring import Scoring


def prepare(xp: Namespace, scoring: Scoring) -> Callable[[Array], tuple[Array, ...]]:
    labels = None if scoring.labels is None else xp.upload(scoring.labels)
    summing = np.int32(scoring.aggregate), np.float64(scoring.divisor), xp.upload(scoring.base)
    rule = *summing, *map(np.int32, (scoring.mirror, scoring.transform, scoring.by_probability))

    def finish(raw: Array) -> tuple[Array, ...]:
        parts, rows, width = raw.shape
        scores = cupy.empty((rows, scoring.columns), scoring.dtype)
        chosen = None if labels is None else cupy.empty(rows, np.int64)
        name = f"finish<{c_type(raw.dtype)}, {c_type(scoring.dtype)}>"
        source = (cupy.ascontiguousarray(raw), np.int32(parts), np.int32(width))
        launch_flat("scores.cu", name, rows, *source, *rule, labels, chosen, scores)
        return (scores,) if chosen is None else (chosen, scores)

    return finish
