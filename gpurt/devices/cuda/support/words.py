"""Describe strided arrays to kernels that move them in the widest words that fit."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cupy

_WIDEST = 16  # bytes that one instruction can load


def word_size(arrays: Sequence[cupy.ndarray]) -> int:
    """The most bytes at a time in which the last axis of each array can be walked."""
    size, itemsize = _WIDEST, arrays[0].itemsize
    for x in arrays:
        if x.strides[-1] != itemsize:
            return itemsize
        size = math.gcd(size, x.data.ptr, x.shape[-1] * itemsize, *x.strides[:-1])
    return max(size, itemsize)


def word_strides(x: cupy.ndarray, size: int) -> list[int]:
    """The array's strides in words of `size` bytes, which `word_size` has allowed."""
    return [*(stride // size for stride in x.strides[:-1]), x.strides[-1] // x.itemsize]
