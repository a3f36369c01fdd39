"""Join and pad arrays. Channels-last images stay so."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Namespace, orders, short_past
from gpurt.devices.cpu.support import layouts, tape
from gpurt.errors import InputError

_BLOCK_BYTES = 1 << 19  # of the result: every part writes to a block while it is in the cache


def concatenate(xp: Namespace, arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    shape = list(arrays[0].shape)
    axis %= len(shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    result = _empty_like(max(arrays, key=np.size), shape)
    if tape.recording():
        _join_by_parts(xp, arrays, axis, result)
        return result
    if axis == 0 or result.nbytes <= 2 * _BLOCK_BYTES or result.dtype.hasobject:
        return np.concatenate(arrays, axis, out=result)

    rows = max(_BLOCK_BYTES // result[0].nbytes, -(-256 // math.prod(shape[1:axis])))

    def join(block: int) -> None:
        span = slice(block * rows, (block + 1) * rows)
        np.concatenate([x[span] for x in arrays], axis, out=result[span])

    xp.parallel(join, -(-len(result) // rows))
    return result


def _join_by_parts(xp: Namespace, arrays: Sequence[np.ndarray], axis: int, out: np.ndarray) -> None:
    parts = np.split(out, np.cumsum([x.shape[axis] for x in arrays[:-1]]), axis)
    for part, x in zip(parts, arrays, strict=True):
        if (part.shape, part.dtype) != (x.shape, x.dtype):
            raise ValueError(f"the arrays to join must differ in nothing but axis {axis}")
        layouts.assign(xp, part, x)


def pad(
    xp: Namespace,
    x: np.ndarray,
    shape: Sequence[int],
    place: tuple[slice, ...],
    value: np.ndarray | None,
) -> np.ndarray:
    result = _empty_like(x, shape)
    if value is None:
        value = tape.fixed(np.array("" if x.dtype.hasobject else 0, x.dtype))
    layouts.assign(xp, result, value.astype(x.dtype, copy=False))
    if x.size:
        if (inside := result[place]).shape != x.shape:
            raise ValueError(f"{list(x.shape)} does not fit in {list(shape)}")
        layouts.assign(xp, inside, x)
    return result


def _empty_like(x: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    is_image = x.ndim == len(shape) and orders.is_channels_last(x)
    return layouts.empty_like(x if is_image else None, shape, x.dtype)


def append(
    xp: Namespace, past: np.ndarray, new: np.ndarray, ends: np.ndarray, capacity: int
) -> np.ndarray:
    batch, heads, tokens, width = new.shape
    result = np.empty((batch, heads, capacity, width), new.dtype)
    for sample, end in enumerate(ends.tolist()):
        if not 0 <= (start := end - tokens) <= past.shape[2] or end > capacity:
            raise InputError(short_past(past.shape[2]))
        result[sample, :, :start] = past[sample, :, :start]
        result[sample, :, start:end] = new[sample]
        result[sample, :, end:] = 0
    return result
