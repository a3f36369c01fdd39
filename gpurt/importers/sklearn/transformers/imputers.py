"""SimpleImputer and MissingIndicator. Text stays the caller's own, with a note of its filling."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Computed, Raw, Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.ml.columns import Action, Column, check


def _marker(imputer: Any) -> Any:
    """The value that is missing, which is NaN for every kind of null."""
    return np.nan if common.is_null(imputer.missing_values) else imputer.missing_values


def _keep_imputer(imputer: Any) -> dict[str, Any]:
    statistics = imputer.statistics_
    kept = np.flatnonzero((statistics == statistics) | imputer.keep_empty_features)
    fills = statistics[kept].astype(getattr(imputer, "_fill_dtype", statistics.dtype))
    return {
        "marker": _marker(imputer),
        "kept": kept,
        "fills": fills,
        "indicated": imputer.indicator_.features_ if imputer.add_indicator else kept[:0],
        "on_objects": imputer._fit_dtype.kind == "O",
        "keeps_type": imputer.strategy in ("most_frequent", "constant"),
    }


@transformer("SimpleImputer", keep=_keep_imputer)
def impute(fitted: Fitted, table: Table) -> Table:
    if fitted.on_objects:
        return _impute_objects(fitted, table.marked(held=dtypes.FLOAT64))
    held = common.stacked(table).held[0] if fitted.keeps_type else table.dtype
    table = common.checked(fitted, table, allow_nan=common.is_null(fitted.marker))
    dtype, marker = table.dtype, common.operand(fitted.marker, table.dtype)
    fills = fitted.fills.astype(dtype).tolist()
    filled = table.take(fitted.kept).apply([[(Action.REPLACE, marker, x)] for x in fills], dtype)
    joined = filled.beside(_flags(table.take(fitted.indicated), marker)).marked(held=held)
    return replace(joined, stores_zeros=table.stores_zeros or (0 in fills and table.is_sparse))


def _impute_objects(fitted: Fitted, table: Table) -> Table:
    """An array of objects may have both columns of text and columns of numbers."""
    fills, marker = dict(zip(fitted.kept.tolist(), fitted.fills, strict=True)), fitted.marker
    numeric = [i for i, fill in fills.items() if not isinstance(fill, str)]
    if numeric and isinstance(marker, str):
        raise UnsupportedError(f"a SimpleImputer that replaces {marker!r} by a number is refused")
    steps = [[(Action.REPLACE, float(marker), float(fills[i]))] for i in numeric]
    numbers = iter(table.take(numeric).apply(steps, dtypes.FLOAT64).columns)
    columns = tuple(
        _filled(table.columns[i], marker, fill) if isinstance(fill, str) else next(numbers)
        for i, fill in fills.items()
    )
    flags = (
        (_text_flags if isinstance(fills.get(i, ""), str) else _flags)(table.take([i]), marker)
        for i in fitted.indicated.tolist()
    )
    return replace(table, columns=columns).beside(*flags).marked(held=dtypes.FLOAT64)


def _filled(column: Raw | Computed, marker: Any, fill: str) -> Raw | Computed:
    if isinstance(column, Computed) and isinstance(marker, str):
        return column
    if not isinstance(column, Raw) or not (isinstance(marker, str) or common.is_null(marker)):
        raise UnsupportedError(f"a SimpleImputer that puts {fill!r} among numbers is not supported")
    if not isinstance(marker, str):
        return column if column.fill is not None else replace(column, fill=fill)
    swaps = {marker: fill} | {old: fill if new == marker else new for old, new in column.swaps}
    null = fill if column.fill == marker else column.fill
    return replace(column, fill=null, swaps=tuple(swaps.items()))


def _flags(table: Table, marker: float) -> Table:
    """1 where a number is missing."""
    recipe = Column(steps=((Action.EQUALS, float(marker), 0.0),))
    return table.compute([recipe] * len(table), dtypes.FLOAT32, table.dtype)


def _text_flags(column: Table, marker: Any) -> Table:
    """1 where a text is missing. The values are for one word, for any other, and for a null."""
    word, values = (marker, [1, 0, 0]) if isinstance(marker, str) else ("", [0, 0, 1])
    return column.of(column.lookup([word], np.array(values, np.float32)))


def _keep_indicator(indicator: Any) -> dict[str, Any]:
    shared = common.fields(indicator, "features_", "error_on_new", "sparse")
    return shared | {"marker": _marker(indicator)}


@transformer("MissingIndicator", keep=_keep_indicator)
def indicate(fitted: Fitted, table: Table) -> Table:
    """It has learnt nothing that tells text from numbers, unless its marker is text."""
    if isinstance(fitted.marker, str):
        each = (_text_flags(table.take([i]), fitted.marker) for i in range(len(table)))
        flags = table.take([]).beside(*each)
    else:
        table = common.checked(fitted, table, allow_nan=common.is_null(fitted.marker))
        flags = _flags(table, common.operand(fitted.marker, table.dtype))
    if fitted.error_on_new:
        known = set(fitted.features_.tolist())
        refusal = [check("MissingIndicator refuses missing values in a feature that had none", 1)]
        flags = flags.apply([[] if i in known else refusal for i in range(len(flags))], flags.dtype)
    sparse = table.sparse if fitted.sparse == "auto" else fitted.sparse
    kept = flags.take(fitted.features_).marked(held=dtypes.BOOL)
    return replace(kept, sparse=sparse, stores_zeros=False)
