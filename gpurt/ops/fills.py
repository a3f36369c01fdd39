"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import allocatable, integers, single
from gpurt.ops.facts import SIZES, Operand, same_shape
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import apply, maximum, symbol
from gpurt.types import Shape, TensorType


@op("ConstantOfShape", since=9, host=[0], generates=True, exact=True)
@with_facts(shape=lambda shape: tuple(shape.values), rows=lambda: [SIZES])
def constant_of_shape(xp: Namespace, shape: np.ndarray, *, value: np.ndarray | None) -> Array:
    fill = np.zeros(1, np.float32) if value is None else dtypes.widen(value)
    if fill.size != 1:
        raise InputError(f"value has shape {list(fill.shape)}, expected one element")
    return filled(xp, allocatable(integers(shape)), fill.flat[0])


def filled(xp: Namespace, shape: Sequence[int], value: np.generic) -> Array:
    """`xp.full` by way of an integer, so that -0.0 and subnormals arrive as they are."""
    result, bits = xp.empty(shape, value.dtype), f"u{value.itemsize}"
    result.view(bits).fill(value.view(bits))
    return result


def blank(xp: Namespace, shape: Sequence[int], dtype: np.dtype) -> Array:
    """Zeros, False or empty strings."""
    return xp.full(shape, "", dtype) if dtype == dtypes.STRING else xp.zeros(shape, dtype)


def _count(first: Any, last: Any, step: Any) -> int:
    if step == 0 or not math.isfinite((last - first) / step):
        raise InputError(f"there is no range from {first} to {last} in steps of {step}")
    whole = not isinstance(step, float)
    return max(-((first - last) // step) if whole else math.ceil((last - first) / step), 0)


def _range_shape(start: Operand, limit: Operand, delta: Operand) -> Shape:
    bounds = (x.values if x.has_rank else [symbol(signed=True)] for x in (start, limit, delta))
    (first,), (last,), (step,) = bounds
    by_ones = step == 1 and isinstance(step, int)
    return (maximum(last - first, 0) if by_ones else apply(_count, first, last, step),)


@op("Range", since=11, host=[0, 1, 2], generates=True, widen_half=True, shape=_range_shape)
def range_(
    xp: Namespace, start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int = 1
) -> Array:
    first, last, step = single(start, "start"), single(limit, "limit"), single(delta, "delta")
    values = xp.arange(*allocatable([_count(first, last, step)]), dtype=start.dtype)
    if step != 1:
        values *= start.dtype.type(step)
    if first != 0 or step < 0:  # adding 0 mends the sign of 0 * step
        values += start.dtype.type(first)
    return values


@op("EyeLike", since=9, shape_only=[0], generates=True, exact=True, shape=same_shape)
def eye_like(
    xp: Namespace, x: Array, *, k: int, dtype: int | None, out_types: Sequence[TensorType]
) -> Array:
    if x.ndim != 2:
        raise InputError(f"its input has shape {list(x.shape)}, expected a matrix")
    rows, columns = x.shape
    diagonal = xp.arange(rows)[:, None] + min(max(k, -rows), columns) == xp.arange(columns)
    return diagonal.astype(dtypes.storage(out_types[0].dtype))
