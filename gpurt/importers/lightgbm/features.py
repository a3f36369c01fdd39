"""The matrix that LightGBM would make of a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.lightgbm.categories import Categories
from gpurt.importers.lightgbm.trees import ZERO, Forest
from gpurt.importers.native.table import Raw, Table
from gpurt.ml.columns import Action
from gpurt.ops.builder import Builder

_EXACT_CODES = 2**24  # in a float32
_IN_DOUBT = (
    "the model does not say which of its features were pandas categories; "
    "pass a frame in which they are categorical, or an array of their codes"
)


def emit_features(table: Table, forest: Forest, categories: Categories | None) -> str:
    """Categories become whole codes. `categories` is None unless a pandas frame trained it."""
    inputs, used = table.inputs, np.flatnonzero(forest.is_used).tolist()
    raw = {i: column.feature for i, column in enumerate(table.columns) if isinstance(column, Raw)}
    if categories is None and table.sparse is None:  # no step has made an array of the frame
        inputs.by_code.update(raw.values())
    owners: dict[int, list[Any]] | None = {}
    if categories and categories.lists and not inputs.ask("array"):
        if used and (owners := categories.certain(forest.is_used)) is not None:
            # The others may hold text, so a used one stands in for them.
            stand_in = next((i for i in used if i not in owners), used[0])
            places = [i if flag else stand_in for i, flag in enumerate(forest.is_used)]
            return _coded(table, forest, owners, places)
        owners = categories.given({i for i in raw if raw[i] in inputs.ask("categorical")})
    x = _coded(table, forest, owners or {}, list(range(len(table))))
    if owners is None:
        return table.builder.emit("Checked", [x], bound=0.0, allow_nan=False, message=_IN_DOUBT)
    return x


def _coded(table: Table, forest: Forest, owners: dict[int, list[Any]], places: list[int]) -> str:
    numbers = table.take(i for i in places if i not in owners)
    dtype = numbers.dtype if len(numbers) else dtypes.FLOAT32
    if any(len(own) > _EXACT_CODES for own in owners.values()):
        dtype = dtypes.FLOAT64
    elif all(isinstance(column, Raw) for column in table.columns) and table.inputs.ask("integers"):
        dtype = dtypes.FLOAT32  # it rounds an array of integers, though not a frame of them
    columns = list(table.columns)
    for i, own in owners.items():
        codes = np.append(np.arange(len(own)), [np.nan, np.nan]).astype(dtype)
        (columns[i],) = table.of(table.take([i]).lookup(own, codes)).columns
    truncated = (forest.is_code[i] and i not in owners for i in places)
    steps = [[(Action.TRUNCATE, 0.0, 0.0)] if flag else [] for flag in truncated]
    return Table(table.inputs, tuple(columns)).take(places).apply(steps, dtype).matrix(dtype)


def without_zeros(builder: Builder, x: str, zero_is_missing: np.ndarray) -> str:
    """NaN for zero, in the features whose splits take it to be missing."""
    if not zero_is_missing.any():
        return x
    dtype, constant = builder.tensor(x).dtype, builder.graph.add_constant
    bounds = constant("zero", np.where(zero_is_missing, ZERO, -1).astype(dtype))
    is_zero = builder.emit("LessOrEqual", [builder.emit("Abs", [x]), bounds], dtypes.BOOL)
    return builder.emit("Where", [is_zero, constant("missing", np.array(np.nan, dtype)), x], dtype)
