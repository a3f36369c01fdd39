"""Read a tensor by index. A negative index counts from the end; one out of range fails the run."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import allocatable, around, axis_of, resized
from gpurt.ops.registry import op


@op("Gather", exact=True)
def gather(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    axis = axis_of(axis, data.ndim)
    if indices.size > 1:
        allocatable(resized(data.shape, axis, indices.size))
    return xp.kernels.gather.take(xp, data, indices, axis)


def check_fit(data: Array, indices: Array, axis: int) -> None:
    """Off the axis, each index stands for the element of the data at its own position."""
    pairs = zip(resized(indices.shape, axis), resized(data.shape, axis), strict=False)
    if indices.ndim != data.ndim or any(wanted > length for wanted, length in pairs):
        raise InputError(
            f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"
        )


@op("GatherElements", since=11, exact=True)
def gather_elements(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    axis = axis_of(axis, data.ndim)
    check_fit(data, indices, axis)
    if not indices.size:
        return xp.empty(indices.shape, data.dtype)
    data = data[tuple(map(slice, resized(indices.shape, axis, data.shape[axis])))]
    rows, picks = (x.reshape(around(x.shape, axis)) for x in (data, indices))
    return xp.kernels.gather.take_along(xp, rows, picks).reshape(indices.shape)


def flat_indices(xp: Namespace, tuples: Array, lengths: Sequence[int]) -> Array:
    """The checked position, in a row-major array of shape `lengths`, of each tuple of indices."""
    if not lengths:
        return xp.zeros(tuples.shape[:-1], np.int64)
    tuples, checked = tuples.reshape(-1, len(lengths)), xp.kernels.gather.checked
    flat = checked(xp, tuples[:, 0], lengths[0])
    for i in range(1, len(lengths)):
        flat = flat * lengths[i] + checked(xp, tuples[:, i], lengths[i])
    return flat


@op("GatherND", since=11, exact=True)
def gather_nd(xp: Namespace, data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if not 0 <= batch_dims < min(data.ndim, indices.ndim):
        raise InputError(f"batch_dims is {batch_dims}, expected less than both inputs' ranks")
    batch, end = data.shape[:batch_dims], batch_dims + indices.shape[-1]
    if indices.shape[:batch_dims] != batch or end > data.ndim:
        raise InputError(
            f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"
        )
    lengths, rest = data.shape[batch_dims:end], data.shape[end:]
    shape = allocatable((*indices.shape[:-1], *rest))
    flat = indices if len(lengths) == 1 else flat_indices(xp, indices, lengths)
    picks = flat.reshape(math.prod(batch), math.prod(indices.shape[batch_dims:-1]), 1)
    rows = data.reshape(math.prod(batch), math.prod(lengths), math.prod(rest))
    return xp.kernels.gather.take_along(xp, rows, picks).reshape(shape)


@op("ReverseSequence", since=10, exact=True)
def reverse_sequence(
    xp: Namespace, x: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Array:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise InputError("batch_axis and time_axis must be the first two axes of its input")
    x = x.swapaxes(0, batch_axis)
    batch, steps, rest = around(x.shape, 1)
    if lengths.shape != (batch,):
        raise InputError(f"sequence_lens has shape {list(lengths.shape)}, expected [{batch}]")
    xp.require((lengths >= 0) & (lengths <= steps), f"sequence_lens must be from 0 to {steps}")
    time, ends = xp.arange(steps)[:, None], lengths[:, None, None]
    picks = xp.where(time < ends, ends - 1 - time, time)
    result = xp.kernels.gather.take_along(xp, x.reshape(batch, steps, rest), picks)
    return result.reshape(x.shape).swapaxes(0, batch_axis)
