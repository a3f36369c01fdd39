"""What the transformers share: scikit-learn's settings, and numpy's rules for types."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Table
from gpurt.ml.columns import Action, ColumnOp, in_dtype


def is_at_least(*version: int) -> bool:
    """Whether the scikit-learn that holds the object being described is so new."""
    found = re.findall(r"\d+", sys.modules["sklearn"].__version__)
    return tuple(map(int, found)) >= version


def gives_frames(model: Any) -> bool:
    """Whether `set_output` or `set_config` has asked for frames, whose columns keep their types."""
    usual = sys.modules["sklearn"].get_config()["transform_output"]
    return getattr(model, "_sklearn_output_config", {}).get("transform", usual) != "default"


def fields(model: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names}


def is_null(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def stacked(table: Table) -> Table:
    """The columns as one array, in which all have the same type."""
    return table.marked(held=np.result_type(bool, *set(table.held)))


def typed(table: Table, held: Iterable[np.dtype]) -> Table:
    """With the library's own type for each column."""
    pairs = zip(table.columns, held, strict=True)
    return replace(table, columns=tuple(replace(column, held=own) for column, own in pairs))


def storage(held: np.dtype, owner: str) -> np.dtype:
    """The type of float in which we keep what the library has as `held`."""
    if held.kind not in "biu" and held not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise UnsupportedError(f"{owner} with dtype {held} is not supported")
    return dtypes.FLOAT32 if np.can_cast(held, dtypes.FLOAT32) else dtypes.FLOAT64


def operand(value: Any, dtype: np.dtype) -> float:
    """A number as it meets an array of `dtype`: Python's own are rounded to that type first."""
    with np.errstate(over="ignore"):
        return float(np.result_type(dtype, value).type(value))


def checked(fitted: Fitted, table: Table, allow_nan: bool = True) -> Table:
    """The columns as the floats that most transformers begin by making of them."""
    return table.finite(table.dtype, fitted.kind, allow_nan)


def require_dense(fitted: Fitted, table: Table) -> None:
    if table.is_sparse:
        raise UnsupportedError(f"this {fitted.kind} takes only dense data, not a sparse matrix")


def arithmetic(
    table: Table, stages: Sequence[tuple[Action, Any]], last: Sequence[ColumnOp] = ()
) -> Table:
    """Operations in place, each with an array that has an operand for each column."""
    dtype, steps = table.dtype, [list[ColumnOp]() for _ in table.columns]
    for action, operands in stages:
        for own, value in zip(steps, operands.tolist(), strict=True):
            own += in_dtype(dtype, action, value)
    return table.apply([[*own, *last] for own in steps], dtype)


def elementwise(table: Table, op_type: str, **attributes: Any) -> Table:
    return table.of(table.builder.emit(op_type, [table.matrix(table.dtype)], **attributes))


def constant(table: Table, value: Any, dtype: np.dtype) -> str:
    return table.builder.graph.add_constant("operand", np.array(value, dtype))
