"""Images of any layout, and the windows over them, as `images.cuh` takes them."""

from __future__ import annotations

import functools
import math
from struct import pack
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt.devices.cuda.support.arguments import WIDEST
from gpurt.devices.cuda.support.strides import empty_channels_last
from gpurt.errors import UnsupportedError
from gpurt.windows import Ints, Window

_LONGEST_UNROLLED = 7  # taps
_MANY_RESULTS = 1 << 16  # enough to fill a card with threads that take eight channels, not four


class Form(NamedTuple):
    """All that a launch depends on, of an array."""

    shape: Ints
    strides: Ints
    dtype: np.dtype
    alignment: int


class Sweep(NamedTuple):
    """A launch in which each thread takes `width` neighbouring channels of one output."""

    type: str
    struct: np.ndarray
    channels_last: bool
    width: int


def form(x: cupy.ndarray) -> Form:
    return Form(x.shape, x.strides, x.dtype, math.gcd(x.data.ptr, WIDEST))


def by_value(fields: bytes) -> np.ndarray:
    """A struct as one argument."""
    return np.frombuffer(fields, f"V{len(fields)}")


def divisor(value: int, largest_dividend: int = 0) -> bytes:
    """The `Divisor` of `divisor.cuh`."""
    if value >= 2**31 or largest_dividend * value >= 2**64:
        raise UnsupportedError("an array has too many elements for the GPU's kernels")
    return pack("2Q", value, (2**64 - 1) // max(value, 1))


@functools.lru_cache(256)
def window_fields(w: Window) -> bytes:
    """The `Window<RANK>` of `window.cuh`."""
    lengths = *w.image, *w.strides, *w.dilations, *w.before, *w.after, w.pixels, w.taps
    divisors = map(divisor, (*w.output, *w.kernel, w.positions))
    return b"".join(divisors) + pack(f"{len(lengths)}i0q", *lengths)


def images_fields(x: Form, window: Window) -> bytes:
    return window_fields(window) + pack(f"{len(x.strides)}q", *x.strides)


def word_size(x: Form, channels: int) -> int:
    """The most bytes of each run of `channels` channels that can be loaded at once."""
    size, (_, channel_step, *_) = x.dtype.itemsize, x.strides
    steps = [step for n, step in zip(x.shape, x.strides, strict=True) if n > 1]
    if channel_step != size or channels == 1:
        return size
    steps.remove(channel_step)
    return math.gcd(x.alignment, channels * size, *steps)


def has_channels_last(x: Form) -> bool:
    """Whether neighbouring channels lie closer together than neighbouring pixels."""
    steps = [abs(step) for n, step in zip(x.shape[2:], x.strides[2:], strict=True) if n > 1]
    return x.shape[1] > 1 and all(abs(x.strides[1]) < step for step in steps)


@functools.lru_cache(1024)
def sweep(x: Form, window: Window, multiplier: int = 1) -> Sweep:
    """For a result with `multiplier` channels for each of x's, and with its layout."""
    channels_last, channels = has_channels_last(x), x.shape[1] * multiplier
    run = word_size(x, channels) // x.dtype.itemsize if channels_last and multiplier == 1 else 1
    results = x.shape[0] * channels * window.positions
    width = 1 if run < 4 else 4 if results < _MANY_RESULTS else min(run, 8)
    side = window.kernel[-1] if window.kernel[-1] <= _LONGEST_UNROLLED else 0
    bundles = channels // width
    threads = results // width
    divisor(window.positions, threads)
    fields = images_fields(x, window) + divisor(bundles, threads)
    name = f"Sweep<{len(window.image)}, {int(channels_last)}, {width}, {side}>"
    return Sweep(name, by_value(fields), channels_last, width)


def vector_width(channels: int, dtype: np.dtype) -> int:
    """How many neighbouring channels an epilogue takes: four, where their sums fit in a word."""
    return 4 if channels % 4 == 0 and dtype.itemsize <= 4 else 1


def empty(shape: Ints, dtype: Any, channels_last: bool = True) -> cupy.ndarray:
    """A new batch of images, [N, C, ...] in whichever layout."""
    return (empty_channels_last if channels_last else cupy.ndarray)(shape, dtype)


def dense(x: cupy.ndarray, channels_last: bool = True) -> cupy.ndarray:
    """`x`, or else a copy, laid out and aligned as a new array would be."""
    stored = x.transpose(0, *range(2, x.ndim), 1) if channels_last else x
    if stored.flags.c_contiguous and x.data.ptr % WIDEST == 0:
        return x
    copy = empty(x.shape, x.dtype, channels_last)
    copy[...] = x
    return copy
