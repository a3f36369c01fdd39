"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.ops.axes import along, axis_of, single
from gpurt.ops.facts import Operand, Rows, same_shape
from gpurt.ops.registry import op


def _rows(x: Operand, axis: Operand) -> Rows:
    return [x.beside(*axis.numbers)]


@op("CumSum", since=11, host=[1], widen_half=True, shape=same_shape, rows=_rows)
def cum_sum(xp: Namespace, x: Array, axis: np.ndarray, *, exclusive: int, reverse: int) -> Array:
    return _running(xp, xp.cumsum, 0, x, axis, exclusive, reverse)


@op("CumProd", since=26, host=[1], widen_half=True, shape=same_shape, rows=_rows)
def cum_prod(xp: Namespace, x: Array, axis: np.ndarray, *, exclusive: int, reverse: int) -> Array:
    return _running(xp, xp.cumprod, 1, x, axis, exclusive, reverse)


def _running(
    xp: Namespace,
    accumulate: Callable[..., Array],
    identity: int,
    x: Array,
    which: np.ndarray,
    exclusive: int,
    reverse: int,
) -> Array:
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


@op("LogCumSumExp", since=29, widen_half=True, shape=same_shape, rows=_rows)
def log_cum_sum_exp(xp: Namespace, x: Array, *, axis: int) -> Array:
    """Each pass doubles how far back an element has summed, so rounding grows only as log n."""
    axis, result, reach = axis_of(axis, x.ndim), x.copy(), 1
    while reach < x.shape[axis] and x.size:
        later = along(axis, slice(reach, None))
        result[later] = xp.logaddexp(result[later], result[along(axis, slice(-reach))])
        reach *= 2
    return result
