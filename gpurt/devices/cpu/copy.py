"""Join arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Namespace, short_past
from gpurt.errors import InputError

_BLOCK_BYTES = 1 << 19  # of the result: every part writes to a block while it is in the cache


def concatenate(xp: Namespace, arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    shape = list(arrays[0].shape)
    axis %= len(shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    result = np.empty(shape, arrays[0].dtype)
    if axis == 0 or result.nbytes <= 2 * _BLOCK_BYTES or result.dtype.hasobject:
        return np.concatenate(arrays, axis, out=result)

    rows = max(_BLOCK_BYTES // result[0].nbytes, -(-256 // math.prod(shape[1:axis])))

    def join(block: int) -> None:
        span = slice(block * rows, (block + 1) * rows)
        np.concatenate([x[span] for x in arrays], axis, out=result[span])

    xp.parallel(join, -(-len(result) // rows))
    return result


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
