"""KBinsDiscretizer, QuantileTransformer and PowerTransformer, which reshape a distribution."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.importers.sklearn.registry import transform, transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.importers.sklearn.transformers.encoders import one_hot_columns
from gpurt.ml.columns import Action, Column, check
from gpurt.ml.keys import Ranges

_MARGIN = 1e-7  # a normal output treats what is so near its last quantiles as beyond them


def _by_range(edges: np.ndarray, values: np.ndarray) -> Column:
    """`values` has one for what is below all the edges, and then one from each edge on."""
    return Column(table=Ranges.build(edges.astype(np.float64), np.roll(values, -1)))


def _keep_bins(bins: Any) -> dict[str, Any]:
    dtype = None if bins.dtype is None else np.dtype(bins.dtype).str
    return {"edges": [own[1:-1] for own in bins.bin_edges_], "encode": bins.encode, "dtype": dtype}


@transformer("KBinsDiscretizer", keep=_keep_bins)
def discretize(fitted: Fitted, table: Table) -> Table:
    common.require_dense(fitted, table)
    dtype = table.dtype if fitted.dtype is None else np.dtype(fitted.dtype)
    recipes = [_by_range(edges, np.arange(len(edges) + 1.0)) for edges in fitted.edges]
    bins = table.finite(dtype, fitted.kind).compute(recipes, dtype)
    if fitted.encode == "ordinal":
        return bins
    depths = [len(edges) + 1 for edges in fitted.edges]
    return one_hot_columns(bins, depths, dtype, sparse=fitted.encode == "onehot")


@transformer("QuantileTransformer", keep=["quantiles_", "references_", "output_distribution"])
def quantile(fitted: Fitted, table: Table) -> Table:
    """Interpolating both upwards and downwards puts a repeated quantile amid its references."""
    common.require_dense(fitted, table)
    x = common.checked(fitted, table)
    builder, dtype, wide = x.builder, x.dtype, dtypes.FLOAT64
    knots, heights = fitted.quantiles_.astype(wide), fitted.references_
    negated = x.apply([[(Action.MULTIPLY, -1.0, 0.0)]], wide)
    both = _interpolated(x, knots, heights), _interpolated(negated, -knots[::-1], -heights[::-1])
    half = builder.emit("Mul", [builder.emit("Sub", both), common.constant(x, 0.5, wide)])
    y = x.of(half).matrix(dtype)

    is_normal, values = fitted.output_distribution == "normal", x.matrix(dtype)
    for end, sign, beyond in (1, 1, "Greater"), (0, -1, "Less"):
        moved = builder.emit("Add", [values, common.constant(x, sign * _MARGIN * is_normal, dtype)])
        sides = x.of(moved).matrix(wide), common.constant(x, knots[-end], wide)
        is_end = builder.emit(beyond if is_normal else "Equal", sides, dtypes.BOOL)
        y = builder.emit("Where", [is_end, common.constant(x, end, dtype), y], dtype)
    return _normal(x.of(y)) if is_normal else x.of(y)


@np.errstate(all="ignore")
def _interpolated(x: Table, knots: np.ndarray, heights: np.ndarray) -> str:
    """`np.interp` on each column, as `slope * (x - knot) + height` of the knot that it reaches."""
    builder, wide = x.builder, dtypes.FLOAT64
    reached = np.append(0, np.arange(len(heights)))
    slopes = np.pad(np.diff(heights)[:, None] / np.diff(knots, axis=0), ((1, 1), (0, 0)))
    slope, knot, height = (
        x.compute(list(map(_by_range, knots.T, values)), wide).matrix(wide)
        for values in (slopes.T, knots[reached].T, [heights[reached]] * len(x))
    )
    rise = builder.emit("Mul", [slope, builder.emit("Sub", [x.matrix(wide), knot])])
    return builder.emit("Add", [rise, height])


def _normal(uniform: Table) -> Table:
    least = _MARGIN - np.spacing(1.0)
    low, high = NormalDist().inv_cdf(least), NormalDist().inv_cdf(1 - least)
    inside = uniform.apply([[(Action.CLIP, least / 2, 1 - least / 2)]], dtypes.FLOAT64)
    normal = common.elementwise(inside, "NormalQuantile")
    clipped = normal.apply([[(Action.CLIP, low, high)]], dtypes.FLOAT64)
    return clipped.apply([], uniform.dtype)


def _keep_power(power: Any) -> dict[str, Any]:
    scaler = power._scaler if power.standardize else None
    shared = common.fields(power, "method", "lambdas_")
    return shared | {"scaler": scaler, "by_log": common.is_at_least(1, 9)}


@transformer("PowerTransformer", keep=_keep_power)
def power(fitted: Fitted, table: Table) -> Table:
    common.require_dense(fitted, table)
    table, lambdas = common.checked(fitted, table), fitted.lambdas_
    if fitted.method == "box-cox":
        table = _box_cox(table, lambdas)
    else:
        powers = np.stack([lambdas, 2 - lambdas])
        precision = np.result_type(table.dtype, lambdas) if fitted.by_log else dtypes.FLOAT64
        powers[abs(powers) < np.finfo(precision).eps] = 0
        table = common.elementwise(table, "YeoJohnson", powers=powers, by_log=fitted.by_log)
    return table if fitted.scaler is None else transform(fitted.scaler, table)


def _box_cox(table: Table, lambdas: np.ndarray) -> Table:
    """SciPy computes it in float64, and takes the plain logarithm for a power of about zero."""
    wide, lambdas = dtypes.FLOAT64, lambdas.astype(dtypes.FLOAT64)
    positive = table.apply([[(Action.CLIP, 0.0, np.inf)]], wide)
    refusal = check("PowerTransformer's Box-Cox method takes only positive numbers", allow_nan=True)
    logs = common.elementwise(positive, "Ufunc", function=np.log).apply([[refusal]], wide)
    scaled = common.arithmetic(logs, [(Action.MULTIPLY, lambdas)])
    grown = common.elementwise(scaled, "Ufunc", function=np.expm1)
    both = logs.beside(common.arithmetic(grown, [(Action.DIVIDE, lambdas)]))
    chosen = both.take(np.arange(len(logs)) + len(logs) * (abs(lambdas) >= 1e-19))
    return chosen.apply([], table.dtype)
