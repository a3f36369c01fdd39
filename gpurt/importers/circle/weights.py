"""Decode what a file stores for a tensor: its data, packed or sparse, and its quantisation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from circle_schema import circle

from gpurt.errors import ModelError
from gpurt.importers.circle.network import Quantisation

_WHOLE = "BOOL FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_NIBBLES = {"INT4": np.dtype(np.int8), "UINT4": np.dtype(np.uint8)}
DTYPES = {name: np.dtype(name.lower()) for name in _WHOLE.split()} | _NIBBLES

_ALIGNMENT = 64  # a writer may pad a buffer up to this
# A sparse tensor that would swell past both of these is taken to have a damaged shape.
_SMALL, _MAX_SWELLING = 1 << 22, 1000


def decode(buffer: np.ndarray, kind: str, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
    """The dense array that a buffer's bytes stand for."""
    if min(shape, default=0) < 0:
        raise ModelError("a length is negative")
    if sparsity is None:
        return _elements(buffer, kind, math.prod(shape)).reshape(shape)
    if math.prod(shape) > max(_SMALL, _MAX_SWELLING * buffer.size):
        raise ModelError(f"it is implausibly large for {buffer.size} bytes of sparse data")
    layout = circle.SparsityParameters.SparsityParametersT.InitFromObj(sparsity)
    positions = _sparse_positions(layout, shape)
    dense = np.zeros(shape, DTYPES[kind])
    dense.reshape(-1)[positions] = _elements(buffer, kind, len(positions))
    return dense


def _elements(buffer: np.ndarray, kind: str, count: int) -> np.ndarray:
    dtype = DTYPES[kind]
    needed = (count + 1) // 2 if kind in _NIBBLES else count * dtype.itemsize
    if not needed <= buffer.size < needed + _ALIGNMENT:
        raise ModelError(f"it needs {needed} bytes, but its buffer has {buffer.size}")
    if kind == "BOOL":
        return buffer[:needed] != 0
    if kind in _NIBBLES:  # low nibble first; shifting down from the top extends the sign
        return np.stack([buffer << 4, buffer], axis=-1).view(dtype).reshape(-1)[:count] >> 4
    return buffer[:needed].view(dtype)


def _sparse_positions(layout: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Where each stored element goes in the flattened tensor.

    The tensor's axes, and then the axes within a block, are walked one level each. A dense level
    visits every index under each entry of the level above; a sparse one lists those it visits.
    """
    if layout.traversalOrder is None or layout.dimMetadata is None:
        raise ModelError("its sparse layout lacks its levels or their order")
    order, levels, rank = list(layout.traversalOrder), layout.dimMetadata, len(shape)
    blocked = [] if layout.blockMap is None else list(layout.blockMap)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise ModelError("its sparse levels do not match its axes")

    lengths, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for i, axis in enumerate(blocked):
        size = levels[order.index(rank + i)].denseSize
        if not 0 <= axis < rank or size < 1 or lengths[axis] % size:
            raise ModelError("its sparse blocks do not tile it")
        lengths.append(size)
        steps.append(steps[axis])
        lengths[axis] //= size
        steps[axis] *= size

    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == circle.DimensionType.DimensionType.DENSE:
            positions = np.add.outer(positions, np.arange(lengths[axis]) * steps[axis]).ravel()
            continue
        counts, indices = np.diff(_values(level.arraySegments)), _values(level.arrayIndices)
        if len(counts) != len(positions) or counts.sum() != len(indices):
            raise ModelError("its sparse segments do not match its indices")
        if ((counts < 0) | (counts > lengths[axis])).any():
            raise ModelError("a sparse segment has an impossible length")
        if ((indices < 0) | (indices >= lengths[axis])).any():
            raise ModelError("a sparse index is out of range")
        positions = np.repeat(positions, counts) + indices * steps[axis]
    return positions


def _values(vector: Any) -> np.ndarray:
    values = getattr(vector, "values", None)
    return np.array([] if values is None else values, np.int64)


def quantisation(
    scale: np.ndarray, zero_point: np.ndarray, axis: int, dtype: np.dtype, shape: tuple[int, ...]
) -> Quantisation:
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ModelError("a quantisation scale is negative or not finite")
    if zero_point.size not in (0, 1, scale.size):
        raise ModelError(f"it has {scale.size} scales but {zero_point.size} zero points")
    if (zero_point.astype(dtype) != zero_point).any():
        raise ModelError(f"a zero point is outside the range of {dtype}")
    zero_point = np.broadcast_to(zero_point if zero_point.size else 0, scale.shape).astype(dtype)
    if scale.size == 1:
        return Quantisation(scale.reshape(()), zero_point.reshape(()), None)
    if len(shape) == 1:  # early converters gave a bias the axis of its filter
        axis = 0
    if not 0 <= axis < len(shape) or shape[axis] != scale.size:
        raise ModelError(f"it has {scale.size} scales, which do not fit its axis {axis}")
    return Quantisation(scale, zero_point, axis)
