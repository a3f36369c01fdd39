"""Read a tensor by index. A negative index counts from the end; one out of range fails the run."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import allocatable, around, axis_of, check_shape, resized
from gpurt.ops.facts import Operand, Rows, Unknown, all_beside_axis, batched, same_shape
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape

_MISFIT = "indices of shape {} do not fit data of shape {}"


def _gathered(data: Operand, indices: Operand, *, axis: int) -> Shape:
    return resized(data.shape, axis_of(axis, data.rank), *indices.shape)


@op("Gather", moves=[0], taped=True, shape=_gathered)
@with_facts(rows=lambda data, indices, *, axis: [data.beside(axis), range(indices.rank)])
def gather(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    axis = axis_of(axis, data.ndim)
    if indices.size > 1:
        allocatable(resized(data.shape, axis, indices.size))
    return xp.kernels.gather.take(xp, data, indices, axis)


def check_fit(data: Array, indices: Array, axis: int) -> None:
    """Off the axis, each index stands for the element of the data at its own position."""
    pairs = zip(resized(indices.shape, axis), resized(data.shape, axis), strict=False)
    if indices.ndim != data.ndim or any(wanted > length for wanted, length in pairs):
        raise InputError(_MISFIT.format(list(indices.shape), list(data.shape)))


@op("GatherElements", since=11, moves=[0])
@with_facts(shape=lambda data, indices: indices.shape, rows=all_beside_axis)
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


def _first_kept(indices: Operand, batch_dims: int) -> int:
    """The first axis of the data that the indices do not reach."""
    if not isinstance(depth := indices.shape[-1], int):
        raise Unknown
    return batch_dims + depth


def _nd_shape(data: Operand, indices: Operand, *, batch_dims: int = 0) -> Shape:
    return *indices.shape[:-1], *data.shape[_first_kept(indices, batch_dims) :]


def _nd_rows(data: Operand, indices: Operand, *, batch_dims: int = 0) -> Rows:
    free = [range(_first_kept(indices, 0), data.rank), range(indices.rank - 1)]
    return batched(data, indices) if batch_dims else free


def _reversal_rows(x: Operand, lengths: Operand, *, batch_axis: int) -> Rows:
    return [[batch_axis], [0]] if lengths.shape == (x.shape[batch_axis],) else []


@op("GatherND", since=11, moves=[0], shape=_nd_shape, rows=_nd_rows)
def gather_nd(xp: Namespace, data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if not 0 <= batch_dims < min(data.ndim, indices.ndim):
        raise InputError(f"batch_dims is {batch_dims}, expected less than both inputs' ranks")
    batch, end = data.shape[:batch_dims], batch_dims + indices.shape[-1]
    if indices.shape[:batch_dims] != batch or end > data.ndim:
        raise InputError(_MISFIT.format(list(indices.shape), list(data.shape)))
    lengths, rest = data.shape[batch_dims:end], data.shape[end:]
    shape = allocatable((*indices.shape[:-1], *rest))
    flat = indices if len(lengths) == 1 else flat_indices(xp, indices, lengths)
    picks = flat.reshape(math.prod(batch), math.prod(indices.shape[batch_dims:-1]), 1)
    rows = data.reshape(math.prod(batch), math.prod(lengths), math.prod(rest))
    return xp.kernels.gather.take_along(xp, rows, picks).reshape(shape)


@op("ReverseSequence", since=10, exact=True, shape=same_shape, rows=_reversal_rows)
def reverse_sequence(
    xp: Namespace, x: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Array:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise InputError("batch_axis and time_axis must be the first two axes of its input")
    x = x.swapaxes(0, batch_axis)
    batch, steps, rest = around(x.shape, 1)
    check_shape("sequence_lens", lengths, (batch,))
    xp.require((lengths >= 0) & (lengths <= steps), f"sequence_lens must be from 0 to {steps}")
    time, ends = xp.arange(steps)[:, None], lengths[:, None, None]
    picks = xp.where(time < ends, ends - 1 - time, time)
    result = xp.kernels.gather.take_along(xp, x.reshape(batch, steps, rest), picks)
    return result.reshape(x.shape).swapaxes(0, batch_axis)
