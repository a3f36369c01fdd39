"""The Reduce family, running sums and products, and the operators that find an extreme's position.

NaN spreads through every reduction, and is both the largest and the smallest for ArgMax and ArgMin.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, formula, orders
from gpurt.errors import InputError
from gpurt.ops.axes import Integers, along, around, axis_of, integers, resized, single
from gpurt.ops.facts import Operand, Rows, before_axis, beside_axis, same_shape
from gpurt.ops.registry import op
from gpurt.types import Shape

Reduction = Callable[[Namespace, Array, list[int]], Array]  # keeps the axes, with length 1


def fold(xp: Namespace, x: Array, axes: list[int], how: str) -> Array:
    """Combine the elements along the sorted `axes`, which stay with length 1."""
    if not x.size:
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        return xp.full(shape, _identity(how, x.dtype), x.dtype)
    if orders.is_channels_last(x):
        moved = sorted(orders.last_axis(axis, x.ndim) for axis in axes)
        return orders.from_last(_fold_in_order(xp, orders.to_last(x), moved, how))
    return _fold_in_order(xp, x, axes, how)


def _fold_in_order(xp: Namespace, x: Array, axes: list[int], how: str) -> Array:
    for first, end in reversed(_stretches(axes)):
        before, after = x.shape[:first], x.shape[end:]
        if (length := math.prod(x.shape[first:end])) > 1:
            folded = xp.kernels.reduce.fold(xp, xp.reshape(x, (math.prod(before), length, -1)), how)
            x = folded.reshape(*before, *[1] * (end - first), *after)
    return x


def _stretches(axes: list[int]) -> list[tuple[int, int]]:
    """The bounds of each run of adjacent axes, which can be reduced as one."""
    firsts = [axis for axis in axes if axis - 1 not in axes]
    return list(zip(firsts, [axis + 1 for axis in axes if axis + 1 not in axes], strict=True))


def _identity(how: str, dtype: np.dtype) -> float:
    if how not in ("max", "min"):
        return {"add": 0, "mul": 1, "mean": math.nan}[how]
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if how == "max" else np.iinfo(dtype).max
    lowest, highest = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
    return lowest if how == "max" else highest


def _mean(xp: Namespace, x: Array, axes: list[int]) -> Array:
    if x.dtype.kind == "f":
        return fold(xp, x, axes, "mean")
    # Quotients and remainders are summed apart, so nothing overflows. It rounds toward zero.
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    wide = x.astype(f"{x.dtype.kind}8")
    rest = fold(xp, wide % count, axes, "add")
    floor = fold(xp, wide // count, axes, "add") + rest // count
    return (floor + ((floor < 0) & (rest % count != 0))).astype(x.dtype)


def _sum_square(xp: Namespace, x: Array, axes: list[int]) -> Array:
    return fold(xp, formula.evaluate(xp, operator.mul, x, x), axes, "add")


def _root_sum_square(xp: Namespace, x: Array, axes: list[int]) -> Array:
    return formula.evaluate(xp, formula.sqrt, _sum_square(xp, x, axes))


def _log_sum(xp: Namespace, x: Array, axes: list[int]) -> Array:
    return xp.log(fold(xp, x, axes, "add"))


def _log_sum_exp(xp: Namespace, x: Array, axes: list[int]) -> Array:
    peak = fold(xp, x, axes, "max")
    shift = xp.where(xp.isfinite(peak), peak, x.dtype.type(0))
    return _log_sum(xp, xp.exp(x - shift), axes) + shift


def _real(reduction: Reduction) -> Reduction:
    """A reduction that leaves the integers: for those it works in double, and truncates."""

    def on_any_type(xp: Namespace, x: Array, axes: list[int]) -> Array:
        if x.dtype.kind == "f":
            return reduction(xp, x, axes)
        return xp.kernels.elementwise.astype(xp, reduction(xp, x.astype(np.float64), axes), x.dtype)

    return on_any_type


def _kept_axes(x: Operand, axes: Operand | None, *, noop_with_empty_axes: int = 0) -> Rows:
    chosen = axes.numbers if axes else []
    return [x.beside(*chosen) if chosen or noop_with_empty_axes else ()]


def _reduced(x: Operand, axes: Any, *, keepdims: int, noop_with_empty_axes: int = 0) -> Shape:
    if not (axes or keepdims or noop_with_empty_axes):
        return ()
    (kept,) = _kept_axes(x, axes, noop_with_empty_axes=noop_with_empty_axes)
    return tuple(n if i in kept else 1 for i, n in enumerate(x.shape) if keepdims or i in kept)


def _position_shape(x: Operand, axis: Operand, *, keepdims: int) -> Shape:
    return _reduced(x, axis, keepdims=keepdims)


def _register(name: str, reduction: Reduction) -> None:
    @op(name, host=[1], widen_half=True, taped=True, shape=_reduced, rows=_kept_axes)
    def reduce(
        xp: Namespace,
        x: Array,
        axes: Integers | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int = 0,
    ) -> Array:
        chosen = [] if axes is None else sorted({axis_of(axis, x.ndim) for axis in integers(axes)})
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        result = reduction(xp, x, chosen)
        return result if keepdims else result.squeeze(tuple(chosen))


_register("ReduceSum", partial(fold, how="add"))
_register("ReduceProd", partial(fold, how="mul"))
_register("ReduceMax", partial(fold, how="max"))
_register("ReduceMin", partial(fold, how="min"))
_register("ReduceMean", _mean)
_register("ReduceL1", lambda xp, x, axes: fold(xp, xp.abs(x), axes, "add"))
_register("ReduceSumSquare", _sum_square)
_register("ReduceL2", _real(_root_sum_square))
_register("ReduceLogSum", _real(_log_sum))
_register("ReduceLogSumExp", _real(_log_sum_exp))


def position(
    how: str, xp: Namespace, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    axis = axis_of(axis, x.ndim)
    shape = resized(x.shape, axis, 1) if keepdims else resized(x.shape, axis)
    if 0 in shape:
        return xp.empty(shape, np.int64)
    if not x.size:
        raise InputError(f"axis {axis} is empty, so it has no {how}imum")
    x = xp.reshape(x, around(x.shape, axis))
    return xp.kernels.reduce.position(xp, x, how, bool(select_last_index)).reshape(shape)


_POSITION = {"widen_half": True, "taped": True, "shape": _position_shape, "rows": beside_axis}
op("ArgMax", **_POSITION)(partial(position, "max"))
op("ArgMin", **_POSITION)(partial(position, "min"))


@op("Hardmax", since=13, widen_half=True, exact=True, shape=same_shape, rows=beside_axis)
def hardmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    rows = x.reshape(around(x.shape, axis_of(axis, x.ndim)))
    if not x.size:
        return x
    chosen = position("max", xp, rows, axis=1, keepdims=1) == xp.arange(rows.shape[1])[:, None]
    return chosen.astype(x.dtype).reshape(x.shape)


@op("Hardmax", widen_half=True, exact=True, shape=same_shape, rows=before_axis)
def hardmax_1(xp: Namespace, x: Array, *, axis: int) -> Array:
    """Before opset 13, the axis and all after it count as one."""
    outer, length, inner = around(x.shape, axis_of(axis, x.ndim))
    return hardmax(xp, x.reshape(outer, length * inner), axis=1).reshape(x.shape)


_ALONG = {"shape": same_shape, "rows": lambda x, axis: [x.beside(*axis.numbers)]}


def running(
    how: str, xp: Namespace, x: Array, which: np.ndarray, *, exclusive: int, reverse: int
) -> Array:
    accumulate, identity = (xp.cumsum, 0) if how == "add" else (xp.cumprod, 1)
    axis = axis_of(single(which, "axis"), x.ndim)
    if not x.size:
        return x
    direction = along(axis, slice(None, None, -1 if reverse else 1))
    x = x[direction]
    if exclusive:
        first = xp.full(x[along(axis, slice(1))].shape, identity, x.dtype)
        x = xp.kernels.copy.concatenate(xp, [first, x[along(axis, slice(-1))]], axis)
    result = accumulate(x, axis, x.dtype)
    return result[direction] if reverse else result


op("CumSum", since=11, host=[1], widen_half=True, **_ALONG)(partial(running, "add"))
op("CumProd", since=26, host=[1], widen_half=True, **_ALONG)(partial(running, "mul"))


@op("LogCumSumExp", since=29, widen_half=True, **_ALONG)
def log_cum_sum_exp(xp: Namespace, x: Array, *, axis: int) -> Array:
    """Each pass doubles how far back an element has summed, so rounding grows only as log n."""
    axis, result, reach = axis_of(axis, x.ndim), x.copy(), 1
    while reach < x.shape[axis] and x.size:
        later = along(axis, slice(reach, None))
        result[later] = xp.logaddexp(result[later], result[along(axis, slice(-reach))])
        reach *= 2
    return result
