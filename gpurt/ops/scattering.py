"""Write into a copy of a tensor by index.

Updates to one place apply in their order, on any device: without a reduction, the last one stays.
"""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import around, axis_of, check_shape, resized
from gpurt.ops.facts import Operand, Rows, all_beside_axis, batched, same_shape
from gpurt.ops.gathering import check_fit, flat_indices
from gpurt.ops.registry import op

_KINDS = {  # of dtype, that each reduction is defined for
    "none": "biufcO",
    "add": "biufcO",
    "mul": "biufc",
    "max": "biuf",
    "min": "biuf",
    "mean": "iuf",
}


def _nd_rows(data: Operand, indices: Operand, updates: Operand) -> Rows:
    kept = range(indices.rank - 1 - updates.rank, 0)  # the last axes, which no index reaches
    axes = [i for i in kept if data.shape[i] == updates.shape[i]]
    return [axes, (), axes]


@op("Scatter", since=9, shape=same_shape, rows=all_beside_axis)
@op("ScatterElements", since=11, shape=same_shape, rows=all_beside_axis)
def scatter_elements(
    xp: Namespace,
    data: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int,
    reduction: str = "none",
) -> Array:
    axis = axis_of(axis, data.ndim)
    check_fit(data, indices, axis)
    _check_updates(updates, indices.shape)
    strides = [math.prod(data.shape[i + 1 :]) for i in range(data.ndim)]
    targets = xp.kernels.gather.checked(xp, indices, data.shape[axis]) * strides[axis]
    for i, length in enumerate(indices.shape):
        if i != axis and length > 1:
            targets += (xp.arange(length) * strides[i]).reshape(resized([1] * data.ndim, i, length))
    return _scatter(xp, data, data.ndim, targets, updates, reduction)


@op("ScatterND", since=11, shape=same_shape, rows=_nd_rows)
def scatter_nd(
    xp: Namespace, data: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    if not indices.ndim or indices.shape[-1] > data.ndim:
        found = list(indices.shape)
        raise InputError(f"indices has shape {found}, expected tuples of {data.ndim} at most")
    depth = indices.shape[-1]
    _check_updates(updates, indices.shape[:-1] + data.shape[depth:])
    targets = flat_indices(xp, indices, data.shape[:depth])
    return _scatter(xp, data, depth, targets, updates, reduction)


@op("TensorScatter", since=24, exact=True, shape=same_shape, rows=batched)
def tensor_scatter(
    xp: Namespace,
    cache: Array,
    updates: Array,
    starts: Array | None = None,
    *,
    axis: int,
    mode: str,
) -> Array:
    axis = axis_of(axis, cache.ndim)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InputError("expected an axis after the batch's, and mode 'linear' or 'circular'")
    rows, length, _ = around(cache.shape, axis)
    steps = min(updates.shape[axis], length) if updates.ndim == cache.ndim else length
    _check_updates(updates, resized(cache.shape, axis, steps))
    if starts is None:
        starts = xp.zeros(len(cache), np.int64)
    check_shape("write_indices", starts, (len(cache),))
    if mode == "linear":
        fits = (starts >= 0) & (starts <= length - steps)
        xp.require(fits, f"write_indices must be from 0 to {length - steps}")
    if not updates.size:
        return cache
    positions = (starts[:, None, None] % length + xp.arange(steps)) % length
    targets = xp.arange(rows).reshape(len(cache), -1, 1) * length + positions
    return _scatter(xp, cache, axis + 1, targets, updates, "none")


def _check_updates(updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise InputError(f"the updates have shape {list(updates.shape)}, expected {list(shape)}")


def _scatter(
    xp: Namespace, data: Array, depth: int, targets: Array, updates: Array, how: str
) -> Array:
    """`targets` are valid positions among the data's first `depth` axes, taken as one."""
    if how not in _KINDS:
        raise InputError(f"reduction is '{how}', expected one of {list(_KINDS)}")
    if data.dtype.kind not in _KINDS[how]:
        raise InputError(f"reduction '{how}' is not defined for this element type")
    if not updates.size:
        return data
    rows = data.reshape(math.prod(data.shape[:depth]), -1)
    targets, updates = targets.reshape(-1), updates.reshape(targets.size, -1)
    scatter = xp.kernels.scatter.scatter
    if how == "mean":
        result = _mean(xp, rows, targets, updates)
    elif how != "none" and data.dtype == np.float16:
        result = scatter(xp, rows.astype(np.float32), targets, updates.astype(np.float32), how)
    else:
        result = scatter(xp, rows, targets, updates, how)
    return result.astype(data.dtype, copy=False).reshape(data.shape)


def _mean(xp: Namespace, rows: Array, targets: Array, updates: Array) -> Array:
    """Each row's mean with its updates. No sum overflows on the way, and integers round down."""
    wide = np.dtype(f"{rows.dtype.kind}8")
    x, updates = rows.astype(wide), updates.astype(wide)

    def total(first: Array, others: Array) -> Array:
        return xp.kernels.scatter.scatter(xp, first, targets, others, "add")

    counts = total(xp.ones((len(x), 1), wide), xp.ones((len(targets), 1), wide))
    shares = xp.kernels.gather.take(xp, counts, targets, 0)
    if wide.kind != "f":
        return total(x // counts, updates // shares) + total(x % counts, updates % shares) // counts
    mean = total(x, updates) / counts
    if rows.dtype == wide:
        mean = xp.where(xp.isfinite(mean), mean, total(x / counts, updates / shares))
    return xp.where(counts == 1, rows, mean.astype(rows.dtype))
