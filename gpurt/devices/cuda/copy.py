"""Join arrays. CuPy's own `concatenate` uploads a table, which a CUDA graph cannot replay."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cupy
import numpy as np

from gpurt.devices import Array, Namespace, short_past
from gpurt.devices.cuda.support.arguments import struct, word_size, word_strides
from gpurt.devices.cuda.support.launch import launch_flat
from gpurt.devices.cuda.support.streams import error_flag

_MAX_PARTS = 96
_PARTS = np.dtype([("at", np.int64, (_MAX_PARTS, 4))])  # `Parts` in concatenate.cu


def concatenate(xp: Namespace, arrays: Sequence[Array], axis: int) -> Array:
    shape, dtype = list(arrays[0].shape), arrays[0].dtype
    axis %= len(shape)
    if len({(x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        raise ValueError(f"the arrays to join must differ in nothing but axis {axis}")
    shape[axis] = sum(x.shape[axis] for x in arrays)
    result = xp.empty(shape, dtype)
    if result.size:
        rows = math.prod(shape[:axis])
        parts, rest = [x.reshape(rows, -1) for x in arrays if x.size], result.reshape(rows, -1)
        for first in range(0, len(parts), _MAX_PARTS):
            batch = parts[first : first + _MAX_PARTS]
            width = sum(part.shape[1] for part in batch)
            _join(batch, rest[:, :width])
            rest = rest[:, width:]
    return result


def _join(parts: Sequence[cupy.ndarray], out: cupy.ndarray) -> None:
    size, table, width = word_size([*parts, out]), np.zeros(1, _PARTS), 0
    for entry, part in zip(table["at"][0], parts, strict=False):
        entry[:] = part.data.ptr, *word_strides(part, size), width
        width += part.shape[1] * part.itemsize // size
    arguments = table, np.int32(len(parts)), np.int64(width), out, np.int64(out.strides[0] // size)
    launch_flat("concatenate.cu", f"concatenate<Bits<{size}>>", len(out) * width, *arguments)


def append(
    xp: Namespace, past: cupy.ndarray, new: cupy.ndarray, ends: Array, capacity: int
) -> Array:
    batch, heads, _, width = new.shape
    result = xp.empty((batch, heads, capacity, width), new.dtype)
    size = word_size([x for x in (result, past, new) if x is result or x.size])
    words = width * new.itemsize // size
    parts = (struct(x.data.ptr, x.shape[2], *word_strides(x, size)) for x in (past, new))
    arguments = *map(np.int64, (heads, capacity, words)), *parts, xp.ascontiguousarray(ends), result
    flag = error_flag(xp, short_past(past.shape[2]))
    launch_flat("append.cu", f"append<Bits<{size}>>", result.nbytes // size, *arguments, *flag)
    return result
