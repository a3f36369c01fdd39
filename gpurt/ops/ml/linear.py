"""LinearClassifier and LinearRegressor, both lowered to one `Linear`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import ModelError
from gpurt.graph import INTERNAL, ML
from gpurt.ml.scoring import Mirror, Scoring
from gpurt.ops.builder import Builder
from gpurt.ops.ml import common
from gpurt.ops.registry import op


@op("Linear", domain=INTERNAL, taped=True, **common.MODEL)
def linear(
    xp: Namespace,
    *,
    weights: np.ndarray,
    scoring: Scoring,
    in_types: Any,
    depths: tuple[int, ...] = (),
) -> Callable[[Array], Any]:
    """`weights` has a row for each feature. With `depths`, the input's last columns are codes.

    A code runs from 0 to its depth (the unknown category) and picks one of that many more rows.
    """
    scoring.check(weights.shape[1])
    dtype, finish = common.working_dtype(in_types[0].dtype), xp.kernels.scores.prepare(xp, scoring)
    table = np.array(weights, dtype, order="C")
    table.flags.writeable = False  # or the CPU's tape would not take it
    matrix = xp.upload(table)
    if not depths:
        multiply, width = xp.kernels.gemm.matmul, len(weights)
        return lambda x: finish(multiply(xp, common.as_matrix(xp, x, dtype, width), matrix)[None])

    numbers = len(weights) - sum(depths) - len(depths)
    sizes = np.array([1] * numbers + [depth + 1 for depth in depths], np.int64)
    offsets = xp.upload(np.cumsum(sizes) - sizes)
    return lambda x: finish(xp.kernels.linear.gather_scores(xp, x, numbers, offsets, matrix)[None])


@op("LinearRegressor", domain=ML, lowering=True)
def linear_regressor(
    builder: Builder, x: str, *, targets: int, **attributes: Any
) -> tuple[str, ...]:
    return emit_linear(builder, x, targets, None, attributes)


@op("LinearClassifier", domain=ML, lowering=True)
def linear_classifier(builder: Builder, x: str, **attributes: Any) -> tuple[str, ...]:
    labels, shape = common.class_labels(attributes), builder.tensor(x).shape
    rows = len(attributes.get("intercepts", ()))
    if not rows:
        one_row = shape and shape[-1] == len(attributes["coefficients"])
        rows = 1 if one_row else len(labels)
    if rows != len(labels) and (rows, len(labels)) != (1, 2):
        raise ModelError(f"it has weights for {rows} classes, but {len(labels)} labels")
    return emit_linear(builder, x, rows, labels, attributes)


def emit_linear(
    builder: Builder, x: str, rows: int, labels: np.ndarray | None, attributes: dict[str, Any]
) -> tuple[str, ...]:
    common.numeric(builder.tensor(x))
    coefficients, intercepts = (attributes.get(name, ()) for name in ("coefficients", "intercepts"))
    if rows < 1 or not len(coefficients) or len(coefficients) % rows:
        raise ModelError(f"its {len(coefficients)} coefficients do not make {rows} rows")
    if len(intercepts) not in (0, rows):
        raise ModelError(f"it has {len(intercepts)} intercepts, expected {rows}")
    base = np.array(intercepts, np.float64) if len(intercepts) else np.zeros(rows)
    mirror = Mirror.MARGIN if labels is not None and len(labels) > rows else Mirror.NONE
    codes = None if labels is None else common.label_codes(labels)
    scoring = common.scoring_of(attributes, base, mirror=mirror, labels=codes)
    weights = np.reshape(coefficients, (rows, -1)).T
    return common.emit_model(builder, "Linear", x, labels, weights=weights, scoring=scoring)
