"""Reduce the middle axis of `[outer, length, inner]`, which is not empty, to `[outer, inner]`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpurt.devices import Namespace
from gpurt.devices.cpu.support import tape
from gpurt.windows import slide

REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

# numpy pays for each run of the innermost axis, so a short one is better taken slice by slice.
_SHORT = 12
_MANY_ROWS = 256
_CHANNELS = 8
_EINSUM_ROWS = range(8, 513)  # einsum starts a row faster than `sum`; below 8, sums go in order
_LONG_SUM = 1 << 12  # numpy sums pairwise only along the last axis; elsewhere the error grows


def fold(xp: Namespace, x: np.ndarray, how: str) -> np.ndarray:
    if not tape.recording():
        return _fold(x, how)
    outer, length, inner = x.shape
    is_image = x.dtype == np.float32 and x.flags.c_contiguous and inner >= _CHANNELS
    if is_image and how in ("add", "mean") and 1 < length <= _LONG_SUM:  # in numpy's order
        from gpurt.devices.cpu import pooling

        image, window = x.swapaxes(1, 2), slide([length], [length])
        if how == "add":
            return pooling.sums(xp, image, window)[:, :, 0]
        return pooling.average(xp, image, window, count_padding=False)[:, :, 0]
    return _taped((outer, inner), x.dtype, _fold, x, how)


def _taped(shape: tuple[int, ...], dtype: DTypeLike, function: Callable, *given: Any) -> np.ndarray:
    out = tape.empty(shape, dtype)
    tape.run(lambda out, *given: np.copyto(out, function(*given)), out, *given)
    return out


def _fold(x: np.ndarray, how: str) -> np.ndarray:
    length = x.shape[1]
    if how == "mean":
        total = _fold(x, "add")
        return np.divide(total, length, out=total)
    reducer = REDUCERS[how]
    if how == "add" and x.dtype.kind == "f" and length in _EINSUM_ROWS and x.shape[2] == 1:
        return np.einsum("ij->i", x[:, :, 0])[:, None]
    if _has_short_rows(x):
        result = reducer(x[:, 0], x[:, 1])
        for j in range(2, length):
            reducer(result, x[:, j], out=result)
        return result
    if how == "add" and x.dtype == np.float32 and length > _LONG_SUM and x.strides[1] != 4:
        return x.sum(1, np.float64).astype(np.float32)
    return reducer.reduce(x, 1, x.dtype)


def position(xp: Namespace, x: np.ndarray, how: str, last: bool) -> np.ndarray:
    if tape.recording():
        return _taped(x.shape[::2], np.int64, position, xp, x, how, last)
    length = x.shape[1]
    if length == 1:
        return np.zeros(x.shape[::2], np.int64)
    if last:
        return length - 1 - position(xp, x[:, ::-1], how, False)
    if _has_short_rows(x) or (length < 256 and x.shape[2] >= _MANY_ROWS):
        best = fold(xp, x, how)
        if not np.isnan(best).any():
            searching = x[:, 0] != best
            passed = searching.astype(np.uint8)
            for j in range(1, length - 1):
                searching &= x[:, j] != best
                passed += searching.view(np.uint8)
            return passed.astype(np.int64)
    return (x.argmax(1) if how == "max" else x.argmin(1)).astype(np.int64, copy=False)


def _has_short_rows(x: np.ndarray) -> bool:
    outer, length, inner = x.shape
    return inner == 1 and 2 <= length <= _SHORT and outer >= _MANY_ROWS
