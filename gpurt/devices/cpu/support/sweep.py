"""A window of any rank as the CPU's loops see it: a table of rows, and a sweep along each row.

The loops index flat arrays by unsigned numbers. That spares Numba its test for negative indices,
which would keep them from being vectorised.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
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


class Phases(NamedTuple):
    """A padded plane, split by each pixel's place modulo the strides into grids of one shape.

    There each tap reads one unbroken run for the whole plane, however short its rows are. The run
    also covers the ends of the grid's rows, which belong to no output.
    """

    sweep: Sweep  # unfolding by this window makes the grids
    shifts: np.ndarray  # [tap]: where its run starts
    rows: np.ndarray  # where in a run each row of outputs starts
    width: int


@functools.lru_cache(maxsize=256)
def phases_of(window: Window) -> Phases:
    rank = len(window.image)
    offsets = np.indices(window.kernel).reshape(rank, -1).T * window.dilations
    steps, phases = np.divmod(offsets, window.strides)
    count = tuple((phases.max(axis=0) + 1).tolist())
    grid = tuple((steps[-1] + window.output).tolist())
    splitting = replace(window, output=grid, kernel=count, dilations=(1,) * rank)
    shifts = np.ravel_multi_index((*phases.T, *steps.T), count + grid)
    rows = np.ravel_multi_index(tuple(np.indices((*window.output[:-1], 1))), grid).reshape(-1)
    return Phases(sweep_of(splitting), shifts, rows, window.output[-1])


def _offsets(window: Window, axis: int) -> np.ndarray:
    return np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]


def over_planes(xp: Namespace, planes: int, work: int, loop: Callable, *arguments: object) -> None:
    """Share `loop(first, end, *arguments)` among the threads. One plane takes `work` steps."""
    step = max(_TASK_WORK // max(work, 1), -(-planes // (4 * xp.threads)), 1)
    count = -(-planes // step)
    xp.parallel(lambda i: loop(i * step, min(planes, (i + 1) * step), *arguments), count)
