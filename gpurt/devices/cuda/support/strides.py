"""How a kernel walks strided arrays. Only shapes and strides go in, so answers can be kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

import cupy
import numpy as np

T = TypeVar("T")
Shape = tuple[int, ...]
Strides = tuple[int, ...]
Form = tuple[Shape, Strides, np.dtype]  # all there is to an array but its address

form_of, address_of = attrgetter("shape", "strides", "dtype"), attrgetter("data.ptr")


def is_channels_last(form: Form) -> bool:
    """Whether it is an image whose channels are neighbours in memory, and its pixels are not."""
    shape, strides, dtype = form
    return len(shape) > 2 and strides[1] == dtype.itemsize and shape[1] > 1 < max(shape[2:])


def in_memory_order(per_axis: Sequence[T], channels_last: bool) -> tuple[T, ...]:
    return (per_axis[0], *per_axis[2:], per_axis[1]) if channels_last else tuple(per_axis)


def empty_channels_last(shape: Sequence[int], dtype: np.dtype) -> cupy.ndarray:
    last = len(shape) - 1
    return cupy.ndarray(in_memory_order(shape, True), dtype).transpose(0, last, *range(1, last))


def merge_axes(shape: Shape, strides: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """Join the neighbouring axes that every array steps through evenly: each costs a division."""
    if math.prod(shape) <= 1:
        return (1,), [(0,)] * len(strides)
    lengths, columns = list[int](), list[list[int]]()
    for length, *steps in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        if columns and columns[-1] == [step * length for step in steps]:
            lengths[-1], columns[-1] = lengths[-1] * length, steps
        else:
            lengths.append(length)
            columns.append(steps)
    return tuple(lengths), list(zip(*columns, strict=True))
