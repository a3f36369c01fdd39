"""Pick elements by index. A negative index counts from the end; one out of range fails the run."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array, Namespace, out_of_range
from gpurt.devices.cuda.support.arguments import struct, word_size, word_strides
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.errors import InputError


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


def _gather(xp: Namespace, data: Array, indices: Array, out: Array) -> None:
    (outer, length, inner), picks = data.shape, indices.shape[1]
    if not data.size:
        checked(xp, indices, length)
        return
    size = word_size([data]) if indices.shape[2] == 1 else data.itemsize
    indices, inner = xp.broadcast_to(indices, (outer, picks, inner)), inner * data.itemsize // size
    source = data, struct(*word_strides(data, size)), np.int64(length)
    picking = indices, struct(*word_strides(indices, indices.itemsize)), np.int64(picks)
    arguments = *source, *picking, np.int64(inner), out, *error_flag(xp, out_of_range(length))
    name = f"gather<Bits<{size}>, {c_type(indices.dtype)}>"
    launch_flat("gather.cu", name, outer * picks * inner, *arguments)
