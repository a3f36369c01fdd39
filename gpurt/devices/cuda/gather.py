"""Pick elements by index. A negative index counts from the end; one out of range fails the run."""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array, Namespace, out_of_range
from gpurt.devices.cuda.support.arguments import WIDEST, struct
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_type, kernel, launch_flat
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.cuda.support.strides import Form, form_of
from gpurt.errors import InputError
from gpurt.limits import REMEMBERED


def checked(xp: Namespace, indices: Array, length: int) -> Array:
    if indices.size and not length:
        raise InputError(out_of_range(length))
    result, name = xp.empty(indices.shape, np.int64), f"check_indices<{c_type(indices.dtype)}>"
    arguments = xp.ascontiguousarray(indices), np.int64(length), result
    launch_flat("gather.cu", name, result.size, *arguments, *error_flag(xp, out_of_range(length)))
    return result


def take(xp: Namespace, data: Array, indices: Array, axis: int) -> Array:
    axis %= data.ndim
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    result = xp.empty((*before, *indices.shape, *after), data.dtype)
    data = data.reshape(math.prod(before), data.shape[axis], math.prod(after))
    _gather(xp, data, indices.reshape(1, indices.size, 1), result)
    return result


def take_along(xp: Namespace, data: Array, indices: Array) -> Array:
    result = xp.empty((data.shape[0], indices.shape[1], data.shape[2]), data.dtype)
    _gather(xp, data, indices, result)
    return result


def _gather(xp: Namespace, data: cupy.ndarray, indices: Array, out: Array) -> None:
    if not data.size:
        checked(xp, indices, data.shape[1])
    elif out.size:
        device, word = cupy.cuda.runtime.getDevice(), math.gcd(WIDEST, data.data.ptr)
        launch, grid, count, source, picking = _plan(device, word, form_of(data), form_of(indices))
        flag = error_flag(xp, out_of_range(data.shape[1]))
        launch(grid, (BLOCK,), (count, data, *source, indices, *picking, out, *flag))


@functools.lru_cache(REMEMBERED)
def _plan(device: int, word: int, data: Form, indices: Form) -> tuple[Any, ...]:
    """The kernel, its grid and its count, then the arguments that follow each array."""
    (outer, length, inner), (first, second, last), dtype = data
    shape, strides, index_type = indices
    if shape[0] not in (1, outer) or shape[2] not in (1, inner):
        raise ValueError(f"indices of shape {list(shape)} do not fit {[outer, length, inner]}")
    whole_rows = shape[2] == 1 and last == dtype.itemsize
    word = max(math.gcd(word, inner * last, first, second) * whole_rows, dtype.itemsize)
    inner = inner * dtype.itemsize // word
    by = [step // index_type.itemsize * (n > 1) for n, step in zip(shape, strides, strict=True)]
    source = struct(first // word, second // word, last // dtype.itemsize), np.int64(length)
    picking = struct(*by), np.int64(shape[1]), np.int64(inner)
    launch = kernel("gather.cu", f"gather<Bits<{word}>, {c_type(index_type)}>")
    count = outer * shape[1] * inner
    return launch, (blocks_for(count),), np.int64(count), source, picking
