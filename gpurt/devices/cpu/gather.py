"""Pick elements by index. A negative index counts from the end; one out of range fails the run."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Namespace, out_of_range
from gpurt.devices.cpu.support import tape
from gpurt.errors import InputError

_SMALL = 1 << 15  # bytes, which are sooner copied again than their indices are checked


def checked(xp: Namespace, indices: np.ndarray, length: int) -> np.ndarray:
    indices = indices.astype(np.int64, copy=False)
    if not indices.size:
        return indices
    lowest = indices.min()
    if lowest < -length or indices.max() >= length:
        raise InputError(out_of_range(length))
    return np.where(indices < 0, indices + length, indices) if lowest < 0 else indices


def take(xp: Namespace, data: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    axis %= data.ndim
    if not tape.recording():
        return _take(xp, data, indices, axis)
    out = tape.empty((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]), data.dtype)
    tape.run(_take_into, xp, data, indices, axis, out)
    return out


def _take_into(
    xp: Namespace, data: np.ndarray, indices: np.ndarray, axis: int, out: np.ndarray
) -> None:
    if out.nbytes > _SMALL and data.flags.c_contiguous:
        data.take(checked(xp, indices, data.shape[axis]), axis, out, "clip")  # "raise" buffers
    else:
        out[...] = _take(xp, data, indices, axis)


def _take(xp: Namespace, data: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    before: tuple[Any, ...] = (slice(None),) * axis
    if not data.size:  # numpy looks at no index when it has nothing to copy
        checked(xp, indices, data.shape[axis])
    try:
        if indices.ndim == 0:
            return data[(*before, int(indices), ...)]
        if data.flags.c_contiguous:
            return data.take(indices, axis)
        return data[(*before, indices)]  # `take` would first copy all of the data
    except IndexError:
        raise InputError(out_of_range(data.shape[axis])) from None


def take_along(xp: Namespace, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
    outer, length, inner = data.shape
    rows = checked(xp, indices, length) + (np.arange(outer) * length)[:, None, None]
    if indices.shape[2] == 1:
        return data.reshape(outer * length, inner).take(rows[:, :, 0], axis=0)
    return data.take(rows * inner + np.arange(inner))
