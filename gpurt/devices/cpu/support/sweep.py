"""A window of any rank as the CPU's loops see it: a table of rows, and a sweep along each row.

The loops index flat arrays by unsigned numbers. That spares Numba its test for negative indices,
which would keep them from being vectorised.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpurt.devices import Namespace
from gpurt.windows import Window

_TASK_WORK = 1 << 17  # taps; less than this is not worth waking a thread for


class Sweep(NamedTuple):
    rows: np.ndarray  # [tap, output] over all axes but the last: where that row starts, or -1
    spans: np.ndarray  # [tap] along the last axis: first and end output inside, and its offset
    stride: int  # along the last axis
    width: int  # outputs in a row
    pixels: int
    positions: int


@functools.lru_cache(maxsize=256)
def sweep_of(window: Window) -> Sweep:
    rows: np.ndarray = np.zeros((1, 1), np.int64)
    for axis, length in enumerate(window.image[:-1]):
        at = _offsets(window, axis)[:, None] + np.arange(window.output[axis]) * window.strides[axis]
        outer, inner = rows[:, None, :, None], at[None, :, None, :]
        rows = np.where((outer >= 0) & (inner >= 0) & (inner < length), outer * length + inner, -1)
        rows = rows.reshape(rows.shape[0] * rows.shape[1], rows.shape[2] * rows.shape[3])
    length, stride, width = window.image[-1], window.strides[-1], window.output[-1]
    offsets = _offsets(window, -1)
    first, end = (np.clip(-((offsets - edge) // stride), 0, width) for edge in (0, length))
    starts, spans = np.where(rows < 0, -1, rows * length), np.stack([first, end, offsets], axis=1)
    return Sweep(starts, spans, stride, width, window.pixels, window.positions)


def _offsets(window: Window, axis: int) -> np.ndarray:
    return np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]


def over_planes(xp: Namespace, planes: int, work: int, loop: Callable, *arguments: object) -> None:
    """Share `loop(first, end, *arguments)` among the threads. One plane takes `work` steps."""
    step = max(_TASK_WORK // max(work, 1), -(-planes // (4 * xp.threads)), 1)
    count = -(-planes // step)
    xp.parallel(lambda i: loop(i * step, min(planes, (i + 1) * step), *arguments), count)
