"""TopK and Unique. Both put NaN after every number, and keep equal elements in their order."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of, resized, single
from gpurt.ops.facts import Operand, beside_axis
from gpurt.ops.masks import order_keys, some_along, true_positions, will_wait
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Dim


def _top_shape(x: Operand, k: Operand, *, axis: int) -> tuple[Dim | None, ...]:
    return resized(x.shape, axis_of(axis, x.rank), k.values[0] if k.is_known else None)


@op("TopK", host=[1], widen_half=True, exact=True, shape=_top_shape, rows=beside_axis)
def top_k(
    xp: Namespace, x: Array, k: np.ndarray | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    axis, count = axis_of(axis, x.ndim), single(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise InputError(f"k is {count}, expected 0 to {x.shape[axis]}")
    if not count or not x.size:
        shape = resized(x.shape, axis, count)
        return xp.empty(shape, x.dtype), xp.empty(shape, np.int64)
    rows = x.swapaxes(axis, -1)
    found = xp.kernels.top_k.top_k(xp, rows.reshape(-1, x.shape[axis]), count, bool(largest))
    values, indices = (y.reshape(*rows.shape[:-1], count).swapaxes(axis, -1) for y in found)
    return values, indices


@op("Unique", since=11, exact=True)
@with_facts(shape=lambda x, *, axis: [some_along(x, axis=axis), *[(None,)] * 3])
def unique(xp: Namespace, x: Array, *, axis: int | None, sorted: int) -> tuple[Array, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(axis, x.ndim))
    count, take = x.shape[axis], xp.kernels.gather.take
    if not count:
        return (x, *(xp.empty(0, np.int64) for _ in range(3)))
    will_wait(xp, x)
    slices = xp.moveaxis(x, axis, 0).reshape(count, math.prod(resized(x.shape, axis)))
    keys = order_keys(xp, slices) if x.size else xp.zeros((count, 1), np.int64)
    order = xp.lexsort(xp.ascontiguousarray(keys.T[::-1]))

    keys, is_new = keys[order], xp.ones(count + 1, bool)
    is_new[1:-1] = fold(xp, keys[1:] != keys[:-1], [1], "max")[:, 0]
    bounds = true_positions(xp, is_new)
    firsts, counts = order[bounds[:-1]], bounds[1:] - bounds[:-1]
    inverse = xp.empty(count, np.int64)
    inverse[order] = xp.cumsum(is_new[:-1], dtype=np.int64) - 1
    if not sorted:
        by_arrival = xp.argsort(firsts)
        firsts, counts = firsts[by_arrival], counts[by_arrival]
        inverse = xp.argsort(by_arrival)[inverse]
    return take(xp, x, firsts, axis), firsts, inverse, counts
