"""Pooling over windows and over whole images, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import check_shape
from gpurt.ops.facts import Operand, Rows, first_axis
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op
from gpurt.types import Shape, Type
from gpurt.windows import Ints, slide, slide_transposed


def pooled_shape(shape: Shape, attributes: Any) -> Shape:
    """With no kernel, over whole images."""
    if "kernel_shape" not in attributes:
        return *shape[:2], *[1] * len(shape[2:])
    return *shape[:2], *slide(shape[2:], attributes["kernel_shape"], **attributes).output


def _shape(x: Operand, *, attributes: Any) -> Shape:
    return pooled_shape(x.shape, attributes)


def _max_rows(x: Operand, *, outputs: Sequence[str]) -> Rows:
    return [] if any(outputs[1:]) else first_axis(x)  # indices count through the batch


def _unpooled(x: Operand, _: Any, output_shape: Operand | None, *, attributes: Any) -> Shape:
    if output_shape:
        return tuple(output_shape.values)
    window = slide_transposed(x.shape[2:], attributes["kernel_shape"], attributes)
    return *x.shape[:2], *window.image


@op("MaxPool", exact=True, taped=True, shape=_shape, rows=_max_rows)
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Ints,
    storage_order: int = 0,
    out_types: Sequence[Type | None],
    **sliding: Any,
) -> Array | tuple[Array, Array | None]:
    window = slide(x.shape[2:], kernel_shape, **sliding)
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    with_indices = len(out_types) > 1 and out_types[1] is not None
    y, indices = xp.kernels.pooling.maximum(xp, x, window, lowest, with_indices)
    if indices is not None and storage_order and x.size:
        indices = xp.where(indices < 0, indices, _column_major(indices, window.image))
    return y if len(out_types) == 1 else (y, indices)


def _column_major(indices: Array, image: Ints) -> Array:
    """Flat indices, renumbered as if each plane's axes were reversed."""
    rest, place = indices, 0
    for length in reversed(image):
        rest, place = rest // length, place * length + rest % length
    return rest * math.prod(image) + place


@op("AveragePool", taped=True, shape=_shape, rows=first_axis)
def average_pool(
    xp: Namespace, x: Array, *, kernel_shape: Ints, count_include_pad: int = 0, **sliding: Any
) -> Array:
    window = slide(x.shape[2:], kernel_shape, **sliding)
    # As in PyTorch and onnxruntime, what `ceil_mode` adds never counts as padding.
    return xp.kernels.pooling.average(xp, x, window, bool(count_include_pad))


@op("LpPool", taped=True, shape=_shape, rows=first_axis)
def lp_pool(
    xp: Namespace, x: Array, *, kernel_shape: Ints = (), p: float = 2, **sliding: Any
) -> Array:
    window = slide(x.shape[2:], kernel_shape, **sliding)
    return xp.kernels.pooling.norm(xp, x, window, _order(p))


@op("GlobalAveragePool", widen_half=True, taped=True, shape=_shape, rows=first_axis)
def global_average_pool(xp: Namespace, x: Array) -> Array:
    return _fold_planes(xp, x, "mean")


@op("GlobalMaxPool", widen_half=True, taped=True, exact=True, shape=_shape, rows=first_axis)
def global_max_pool(xp: Namespace, x: Array) -> Array:
    return _fold_planes(xp, x, "max")


@op("GlobalLpPool", widen_half=True, shape=_shape, rows=first_axis)
def global_lp_pool(xp: Namespace, x: Array, *, p: float = 2) -> Array:
    return _fold_planes(xp, xp.abs(x) ** _order(p), "add") ** (1 / p)


def _fold_planes(xp: Namespace, x: Array, how: str) -> Array:
    if x.ndim < 2:
        raise InputError(f"the input has shape {list(x.shape)}, expected [N, C, ...]")
    return fold(xp, x, list(range(2, x.ndim)), how)


def _order(p: float) -> float:
    if not p > 0:
        raise ModelError(f"p is {p}, expected a positive number")
    return p


@op("MaxUnpool", since=9, host=[2], exact=True, shape=_unpooled)
def max_unpool(
    xp: Namespace,
    x: Array,
    indices: Array,
    output_shape: np.ndarray | None = None,
    *,
    kernel_shape: Ints,
    **sliding: Any,
) -> Array:
    check_shape("I", indices, x.shape)
    check_shape("output_shape", output_shape, [x.ndim])
    if output_shape is None:
        shape = *x.shape[:2], *slide_transposed(x.shape[2:], kernel_shape, sliding).image
    else:
        shape = tuple(output_shape.tolist())
    # Each output takes the last input that names it, counted from 1, or the zero before them all.
    winners = xp.zeros(shape, np.uint64)
    if not x.size:
        return winners.astype(x.dtype)
    if not winners.size:
        raise InputError(f"the output has shape {list(shape)}, which leaves no room for the input")
    inside = (indices >= 0) & (indices < winners.size)
    xp.require(inside, f"an index is outside [0, {winners.size})")
    places = xp.clip(indices.reshape(-1), 0, winners.size - 1)
    xp.maximum.at(winners.reshape(-1), places, xp.arange(1, x.size + 1, dtype=np.uint64))
    values = xp.kernels.copy.concatenate(xp, [xp.zeros(1, x.dtype), x.reshape(-1)], 0)
    return values.take(winners.view(np.int64))
