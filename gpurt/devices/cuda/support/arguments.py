"""Put numbers and strided arrays in the forms that kernels take."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import cupy
import numpy as np

WIDEST = 16  # bytes that one instruction can load


@functools.lru_cache(maxsize=1024)
def struct(*words: int) -> np.ndarray:
    """64-bit fields as one argument, which CuPy passes by value. It must not be changed."""
    return np.array(words, np.int64).view(f"V{8 * len(words)}")


def word_size(arrays: Sequence[cupy.ndarray]) -> int:
    """The most bytes at a time in which the last axis of each array can be walked."""
    size, itemsize = WIDEST, arrays[0].itemsize
    for x in arrays:
        if x.strides[-1] != itemsize:
            return itemsize
        size = math.gcd(size, x.data.ptr, x.shape[-1] * itemsize, *x.strides[:-1])
    return max(size, itemsize)


def word_strides(x: cupy.ndarray, size: int) -> list[int]:
    """The array's strides in words of `size` bytes, which `word_size` has allowed."""
    return [stride // size for stride in x.strides[:-1]] + [x.strides[-1] // x.itemsize]
