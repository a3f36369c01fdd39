"""Scalers, Binarizer and Normalizer, in scikit-learn's own order of operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.ml.columns import Action, ColumnOp


def _keep_standard(scaler: Any) -> dict[str, Any]:
    mean, scale = scaler.mean_, scaler.scale_
    return {
        "centre": mean if scaler.with_mean else None,
        "scale": scale if scaler.with_std else None,
        "rounds_operands": common.is_at_least(1, 8),
        "clip": False,
    }


def _keep_robust(scaler: Any) -> dict[str, Any]:
    centre = scaler.center_ if scaler.with_centering else None
    scale = scaler.scale_ if scaler.with_scaling else None
    return {"centre": centre, "scale": scale, "rounds_operands": False, "clip": False}


def _keep_max_abs(scaler: Any) -> dict[str, Any]:
    clip = getattr(scaler, "clip", False)  # since 1.8
    return {"centre": None, "scale": scaler.scale_, "rounds_operands": False, "clip": clip}


@transformer("StandardScaler", keep=_keep_standard)
@transformer("RobustScaler", keep=_keep_robust)
@transformer("MaxAbsScaler", keep=_keep_max_abs)
def scale(fitted: Fitted, table: Table) -> Table:
    table, stages = common.checked(fitted, table), []
    if table.is_sparse:
        if fitted.kind == "StandardScaler" and fitted.centre is not None:
            common.require_dense(fitted, table)
        stages += [] if fitted.scale is None else [(Action.MULTIPLY, 1 / fitted.scale)]
    else:
        stages += [] if fitted.centre is None else [(Action.ADD, -fitted.centre)]
        stages += [] if fitted.scale is None else [(Action.DIVIDE, fitted.scale)]
        if fitted.rounds_operands:
            stages = [(action, operands.astype(table.dtype)) for action, operands in stages]
    return common.arithmetic(table, stages, _clip(table, -1, 1) if fitted.clip else [])


@transformer("MinMaxScaler", keep=["scale_", "min_", "clip", "feature_range"])
def min_max(fitted: Fitted, table: Table) -> Table:
    common.require_dense(fitted, table)
    table = common.checked(fitted, table)
    stages = [(Action.MULTIPLY, fitted.scale_), (Action.ADD, fitted.min_)]
    last = _clip(table, *fitted.feature_range) if fitted.clip else []
    return common.arithmetic(table, stages, last)


def _clip(table: Table, low: float, high: float) -> list[ColumnOp]:
    low, high = np.array([low, high], table.dtype).tolist()
    return [(Action.CLIP, low, high)]


@transformer("Binarizer", keep=["threshold"])
def binarize(fitted: Fitted, table: Table) -> Table:
    held, dtype = common.stacked(table).held, table.dtype
    step = Action.EXCEEDS, common.operand(fitted.threshold, dtype), 0.0
    return common.typed(common.checked(fitted, table, allow_nan=False).apply([[step]], dtype), held)


@transformer("Normalizer", keep=["norm"])
def normalize(fitted: Fitted, table: Table) -> Table:
    table = common.checked(fitted, table, allow_nan=False)
    builder, dtype = table.builder, table.dtype
    x, axes = table.matrix(dtype), common.constant(table, [1], np.dtype(np.int64))
    reduction = {"l1": "ReduceSum", "l2": "ReduceL2", "max": "ReduceMax"}[fitted.norm]
    sizes = builder.emit("Abs", [x])
    norms = builder.emit(reduction, [sizes, axes], keepdims=1, noop_with_empty_axes=0)
    least = np.finfo(dtype).tiny if table.is_sparse else 10 * np.finfo(dtype).eps
    is_tiny = builder.emit("Less", [norms, common.constant(table, least, dtype)], np.dtype(bool))
    divisors = builder.emit("Where", [is_tiny, common.constant(table, 1, dtype), norms], dtype)
    return table.of(builder.emit("Div", [x, divisors]))
