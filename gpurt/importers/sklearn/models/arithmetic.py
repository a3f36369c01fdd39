"""Standard operators on the scores of a model, with numbers and arrays as their constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.importers.native.table import flat
from gpurt.ops.builder import Builder
from gpurt.ops.phrases import cast

_COMPARISONS = "Equal", "Greater", "GreaterOrEqual"


def compute(builder: Builder, op_type: str, *operands: Any) -> str:
    """An operator without attributes, in the dtype that numpy would give its named operands."""
    dtype = common_dtype(builder, [x for x in operands if isinstance(x, str)])
    inputs = [_in_dtype(builder, x, dtype) for x in operands]
    return builder.emit(op_type, inputs, dtypes.BOOL if op_type in _COMPARISONS else dtype)


def where(builder: Builder, condition: str, yes: Any, no: Any, dtype: np.dtype) -> str:
    sides = [_in_dtype(builder, side, dtype) for side in (yes, no)]
    return builder.emit("Where", [condition, *sides], dtype)


def clip(builder: Builder, x: str, low: float, high: float) -> str:
    return compute(builder, "Min", compute(builder, "Max", x, low), high)


def common_dtype(builder: Builder, values: Sequence[str]) -> np.dtype:
    return np.result_type(*(builder.tensor(x).dtype for x in values))


def _in_dtype(builder: Builder, x: Any, dtype: np.dtype) -> str:
    if isinstance(x, str):
        return cast(builder, x, dtype)
    return builder.graph.add_constant("operand", np.array(x, dtype))


def as_columns(builder: Builder, x: str) -> str:
    """A matrix as it is, and a vector as its one column."""
    if builder.tensor(x).rank == 2:
        return x
    return builder.emit("Unsqueeze", [x, _in_dtype(builder, [1], dtypes.INT64)])


def pick(builder: Builder, x: str, columns: int | Sequence[int]) -> str:
    """`x[:, columns]`"""
    return builder.emit("Gather", [x, _in_dtype(builder, columns, dtypes.INT64)], axis=1)


def side_by_side(builder: Builder, parts: Sequence[str]) -> str:
    dtype = common_dtype(builder, parts)
    blocks = [as_columns(builder, cast(builder, part, dtype)) for part in parts]
    return builder.emit("Concat", blocks, axis=1)


def placed(builder: Builder, x: str, positions: Sequence[int], count: int) -> str:
    """`count` columns of zeros, with those of `x` at these rising `positions`."""
    return x if len(positions) == count else compute(builder, "MatMul", x, np.eye(count)[positions])


def rows_of(builder: Builder, table: np.ndarray, positions: str) -> str:
    """`table[positions]`"""
    return builder.emit("Gather", [builder.graph.add_constant("table", table), positions], axis=0)


def with_complement(builder: Builder, p: str) -> str:
    """The probabilities of two classes, from that of the second."""
    return side_by_side(builder, [compute(builder, "Sub", 1, p), p])


def row_sums(builder: Builder, x: str) -> str:
    return builder.emit("ReduceSum", [x, _in_dtype(builder, [1], dtypes.INT64)], keepdims=1)


def normalized(builder: Builder, x: str, instead: float) -> str:
    """Rows that add up to one, and `instead` throughout a row of zeros."""
    total = row_sums(builder, x)
    is_empty, shares = compute(builder, "Equal", total, 0), compute(builder, "Div", x, total)
    return where(builder, is_empty, instead, shares, builder.tensor(x).dtype)


def average(builder: Builder, parts: Sequence[str], weights: Sequence[float] | None = None) -> str:
    parts = [cast(builder, part, common_dtype(builder, parts)) for part in parts]
    if weights is not None:
        parts = [compute(builder, "Mul", *pair) for pair in zip(parts, weights, strict=True)]
    total = len(parts) if weights is None else np.sum(weights)
    return compute(builder, "Div", compute(builder, "Sum", *parts), total)


def top(builder: Builder, scores: str) -> str:
    """The position of each row's highest score, the first if several are."""
    return builder.emit("ArgMax", [scores], dtypes.INT64, axis=1, keepdims=0)


def exceeds(builder: Builder, scores: str, threshold: float) -> str:
    """1 for each score above `threshold` and 0 for the rest; a vector if there is one column."""
    is_above = compute(builder, "Greater", as_columns(builder, scores), threshold)
    return flat(builder, cast(builder, is_above, dtypes.INT64))
