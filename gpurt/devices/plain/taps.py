"""A sliding window, one tap at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gpurt.windows import Window


def taps_of(window: Window) -> Iterator[tuple[int, Any, Any]]:
    """Each tap's number, an index of the outputs for which it is inside, and one of its pixels."""
    for tap in itertools.product(*(_along(window, axis) for axis in range(len(window.image)))):
        numbers, outputs, pixels = zip(*tap, strict=True)
        yield sum(numbers), (..., *outputs), (..., *pixels)


def _along(window: Window, axis: int) -> Iterator[tuple[int, slice, slice]]:
    length, count, stride = window.image[axis], window.output[axis], window.strides[axis]
    before, dilation = window.before[axis], window.dilations[axis]
    lowest = max((before - (count - 1) * stride) // dilation, 0)
    for k in range(lowest, min((before + length) // dilation + 1, window.kernel[axis])):
        offset = k * dilation - before
        first, end = (min(max(-((offset - edge) // stride), 0), count) for edge in (0, length))
        if first < end:
            pixels = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            yield k * math.prod(window.kernel[axis + 1 :]), slice(first, end), pixels
