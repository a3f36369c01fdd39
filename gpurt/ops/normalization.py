"""The normalisations that take their statistics from the data at hand, and Softmax."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpurt import dtypes
from gpurt.devices import Array, Namespace, formula, orders
from gpurt.devices.normalization import Normalization
from gpurt.errors import InputError
from gpurt.graph import INTERNAL
from gpurt.ops.axes import axes_of, axis_of, fits
from gpurt.ops.facts import (
    ROWWISE,
    Operand,
    Rows,
    before_axis,
    beside_axis,
    broadcast_shape,
    same_shape,
)
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape


def _shapes(x: Operand, *, axis: int) -> list[Shape]:
    outer = x.shape[: axis_of(axis, x.rank)]
    return [x.shape, *[(*outer, *[1] * (x.rank - len(outer)))] * 2]


def _rows(x: Operand, *others: Operand | None, axes: Sequence[int] | None, axis: int) -> Rows:
    """The other inputs broadcast against the first, and have the batch only if it is as long."""
    rank = max(y.rank for y in (x, *others) if y)
    reduced = axes_of(axes or range(axis_of(axis, rank), rank), rank)
    free = [i - rank for i in range(rank) if i not in reduced]
    lengths = {i: {y.shape[i] for y in (x, *others) if y and y.rank >= -i} - {1} for i in free}
    return [[i for i in free if len(lengths[i]) == 1]] * (1 + len(others))


def _sum_shapes(x: Operand, scale: Any, shift: Any, residual: Any, bias: Any) -> list[Shape]:
    return [broadcast_shape(x, scale, shift, residual, bias), broadcast_shape(x, residual, bias)]


# `stash_type` is a floor on precision, and it is always met: statistics are float32 or better.


@op("LayerNormalization", since=17, taped=True, shape=_shapes, rows=_rows)
def layer_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    shift: Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    out_types: Sequence[Any],
) -> tuple[Array, ...]:
    _check_fit(x, scale, shift)
    how = Normalization(epsilon, scale=scale, shift=shift, keep_statistics=any(out_types[1:]))
    y, _, *statistics = _over_last_axes(xp, x, axis, how)
    stash = dtypes.storage(dtypes.from_onnx(stash_type))
    return y, *(values.astype(stash, copy=False) for values in statistics)


@op("RMSNormalization", since=23, taped=True, shape=_shapes, rows=_rows)
def rms_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Array:
    _check_fit(x, scale)
    x = x.astype(np.promote_types(x.dtype, scale.dtype), copy=False)
    y = _over_last_axes(xp, x, axis, Normalization(epsilon, centered=False, scale=scale))[0]
    return y.astype(scale.dtype, copy=False)


@op("Normalize", domain=INTERNAL, taped=True, shape=_sum_shapes, rows=_rows)
def normalize(
    xp: Namespace,
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    residual: Array | None = None,
    bias: Array | None = None,
    *,
    axes: Sequence[int] | None,
    axis: int | None,
    epsilon: float,
    centered: bool,
    out_types: Sequence[Any],
) -> tuple[Array, Array | None]:
    """`x + bias + residual`, normalised over `axes` or else from `axis` on; and that sum itself."""
    row, last = x.shape[-1:], _is_last(x, axes, axis)
    by_column = {p.shape for p in (scale, shift, bias) if p is not None} <= {row}
    if last and by_column and x.size > 1 and (residual is None or residual.shape == x.shape):
        # As in every layer of a transformer, which should not pay for the other cases.
        added: Any = {"bias": bias, "residual": residual, "keep_sums": any(out_types[1:])}
        how = Normalization(epsilon, centered, scale, shift, **added)
        y, sums, _, _ = xp.kernels.normalize.normalize(xp, xp.reshape(x, (-1, *row)), how)
        return y.reshape(x.shape), None if sums is None else sums.reshape(x.shape)
    if bias is not None and (bias.shape != row or not last):
        x, bias = _combined(xp, operator.add, x, bias), None
    if residual is not None and (residual.shape != x.shape or not last):
        x = _combined(xp, operator.add, _rescaled(xp, x, None, bias), residual)
        residual = bias = None
    how = Normalization(epsilon, centered, scale, shift, bias=bias, residual=residual)
    if axes is None:
        _check_fit(x, scale, shift)
    else:
        axes = sorted(normalize_axis_tuple(axes, x.ndim))
        if axes[0] != (axis := x.ndim - len(axes)):
            moved = xp.moveaxis(x, axes, range(axis, x.ndim))
            y = _over_last_axes(xp, moved, axis, Normalization(epsilon, centered))[0]
            return _rescaled(xp, xp.moveaxis(y, range(axis, x.ndim), axes), scale, shift), x
    assert axis is not None
    y, sums = _over_last_axes(xp, x, axis, how._replace(keep_sums=any(out_types[1:])))
    return y, sums


def _is_last(x: Array, axes: Sequence[int] | None, axis: int | None) -> bool:
    return ([axis] if axes is None else list(axes)) in ([-1], [x.ndim - 1])


def _over_last_axes(xp: Namespace, x: Array, axis: int, how: Normalization) -> list[Any]:
    """The result, the sums, and the statistics if `how` keeps them. Scales broadcast freely."""
    axis = normalize_axis_index(axis, x.ndim)
    outer, inner = x.shape[:axis], x.shape[axis:]
    length, affine = math.prod(inner), (how.scale, how.shift)
    by_column = all(
        p is None or (p.size == length and p.shape[-len(inner) :] == inner and p.ndim <= x.ndim)
        for p in affine
    )
    plain = how if by_column else how._replace(scale=None, shift=None)
    rows = xp.reshape(x, (math.prod(outer), length))
    y, sums, *statistics = xp.kernels.normalize.normalize(xp, rows, plain)
    y = y.reshape(x.shape) if by_column else _rescaled(xp, y.reshape(x.shape), *affine)
    wanted = statistics if how.keep_statistics else ()
    kept = [s.reshape(outer + (1,) * len(inner)) for s in wanted if s is not None]
    return [y, None if sums is None else sums.reshape(x.shape), *kept]


def _rescaled(xp: Namespace, y: Array, scale: Array | None, shift: Array | None) -> Array:
    y = y if scale is None else _combined(xp, operator.mul, y, scale)
    return y if shift is None else _combined(xp, operator.add, y, shift)


def _combined(xp: Namespace, rule: Any, x: Array, y: Array) -> Array:
    """As a formula, which is taped, unless numpy's rules for types are needed."""
    plain = x.dtype == y.dtype and x.dtype not in dtypes.HALVES
    return formula.evaluate(xp, rule, x, y) if plain else rule(x, y)


def _check_fit(x: Array, *parameters: Array | None) -> None:
    for p in parameters:
        if p is not None and p.shape != x.shape[-1:] and not fits(p, x.shape):
            found = list(p.shape)
            raise InputError(f"a scale or bias of shape {found} does not fit {list(x.shape)}")


def group_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    shift: Array,
    *,
    epsilon: float,
    num_groups: int | None,
    by_group: bool = False,
    **_: Any,
) -> Array:
    """With no `num_groups`, each channel is a group."""
    if x.ndim < 2:
        raise InputError(f"the input has rank {x.ndim}, expected a batch and channels")
    batch, channels = x.shape[:2]
    groups = channels if num_groups is None else num_groups
    if num_groups is not None and (groups < 1 or channels % groups):
        raise InputError(f"{channels} channels do not divide into {groups} groups")
    count = groups if by_group else channels
    if scale.shape != (count,) or shift.shape != (count,):
        shapes = f"{list(scale.shape)} and {list(shift.shape)}"
        raise InputError(f"the scale and bias have shapes {shapes}, expected [{count}]")
    if not x.size:
        return x
    how = Normalization(epsilon, True, scale, shift, x.size // (batch * count), groups)
    rows = xp.reshape(x, (batch * groups, -1))
    return xp.kernels.normalize.normalize(xp, rows, how).y.reshape(x.shape)


op("InstanceNormalization", taped=True, **ROWWISE)(group_normalization)
# ONNX has withdrawn version 18, and refuses to infer its types, but models that use it exist.
op("GroupNormalization", since=18, taped=True, types=lambda types, _: types[:1], **ROWWISE)(
    partial(group_normalization, by_group=True)
)
op("GroupNormalization", since=21, taped=True, **ROWWISE)(group_normalization)


@op("LpNormalization", widen_half=True, shape=same_shape, rows=beside_axis)
def lp_normalization(xp: Namespace, x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise InputError(f"p is {p}, expected 1 or 2")
    terms = xp.abs(x) if p == 1 else x * x
    total = fold(xp, terms, [normalize_axis_index(axis, x.ndim)], "add")
    return xp.where(total == 0, x.dtype.type(0), x / (total if p == 1 else xp.sqrt(total)))


@op("MeanVarianceNormalization", since=9, widen_half=True)
@with_facts(shape=same_shape, rows=lambda x, *, axes: [x.beside(*axes)] if axes else [])
def mean_variance_normalization(
    xp: Namespace, x: Array, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Array:
    reduced = sorted(normalize_axis_tuple(list(axes), x.ndim) or range(x.ndim))
    if not x.size:
        return x
    deviations = x - fold(xp, x, reduced, "mean")
    return deviations / (xp.sqrt(fold(xp, deviations * deviations, reduced, "mean")) + epsilon)


def softmax(
    xp: Namespace, x: Array, *, axis: int, flatten: bool = False, log: bool = False
) -> Array:
    """Along `axis`, or with `flatten` over that axis and all later ones together."""
    first = normalize_axis_index(axis, x.ndim)
    if moved := not flatten and orders.is_channels_last(x):
        x, first = orders.to_last(x), orders.last_axis(first, x.ndim)
    last = x.ndim if flatten else first + 1
    lengths = map(math.prod, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    y = xp.kernels.softmax.softmax(xp, xp.reshape(x, tuple(lengths)), log).reshape(x.shape)
    return orders.from_last(y) if moved else y


_FLAT, _ALONG = (
    {"taped": True, "shape": same_shape, "rows": r} for r in (before_axis, beside_axis)
)
op("Softmax", **_FLAT)(partial(softmax, flatten=True))
op("Softmax", since=13, **_ALONG)(softmax)
op("LogSoftmax", **_FLAT)(partial(softmax, flatten=True, log=True))
op("LogSoftmax", since=13, **_ALONG)(partial(softmax, log=True))
