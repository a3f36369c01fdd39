"""Loops over boxes on the CPU. The operators have checked every index that these are given."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import over_planes


def align(xp: Namespace, x: Array, regions: Sequence[Array], use_max: bool, y: Array) -> None:
    arguments = *map(_plain, (x, *regions)), use_max, y
    over_planes(xp, len(y), 16 * y[0].size, _align, *arguments)


def maximum(xp: Namespace, x: Array, images: Array, rows: Array, columns: Array, y: Array) -> None:
    arguments = *map(_plain, (x, images, rows, columns)), y
    over_planes(xp, len(y), 16 * y[0].size, _maximum, *arguments)


def suppress(
    xp: Namespace, boxes: Array, scores: Array, eligible: Array, most: int, overlap: float
) -> Array:
    kept, boxes = np.full((*scores.shape[:2], most), -1, np.int64), _plain(boxes)

    def run(task: int) -> None:
        image, class_ = divmod(task, scores.shape[1])
        candidates = np.flatnonzero(eligible[image, class_])
        order = candidates[np.argsort(-scores[image, class_, candidates], kind="stable")]
        _suppress(boxes[image], order, boxes.dtype.type(overlap), kept[image, class_])

    xp.parallel(run, kept.size // most)
    return kept


def _plain(array: Array) -> Array:
    return flat(array).reshape(array.shape)


@jit
def _neighbours(at: float, length: int) -> tuple[int, int, float, float]:
    """The pixels on either side of a place, and their weights. Both are 0 if it is well outside."""
    if not -1 <= at <= length:
        return 0, 0, 0.0, 0.0
    at = min(max(at, 0.0), length - 1.0)
    low = int(at)
    return low, min(low + 1, length - 1), 1 - (at - low), at - low


@jit
def _align(
    first: int,
    end: int,
    x: Array,
    images: Array,
    starts: Array,
    bins: Array,
    samples: Array,
    use_max: bool,
    y: Array,
) -> None:
    totals = np.empty(x.shape[1])
    for region in range(first, end):
        image, across, down = x[images[region]], samples[region, 0], samples[region, 1]
        for row, column in np.ndindex(y.shape[2], y.shape[3]):
            totals[:] = -np.inf if use_max and across * down else 0
            for i, j in np.ndindex(down, across):
                at_y = starts[region, 1] + (row + (i + 0.5) / down) * bins[region, 1]
                at_x = starts[region, 0] + (column + (j + 0.5) / across) * bins[region, 0]
                top, bottom, w_top, w_bottom = _neighbours(at_y, x.shape[2])
                left, right, w_left, w_right = _neighbours(at_x, x.shape[3])
                for channel in range(len(totals)):
                    a = w_top * w_left * image[channel, top, left]
                    b = w_top * w_right * image[channel, top, right]
                    c = w_bottom * w_left * image[channel, bottom, left]
                    d = w_bottom * w_right * image[channel, bottom, right]
                    total = totals[channel]
                    totals[channel] = max(total, a, b, c, d) if use_max else total + a + b + c + d
            count = 1 if use_max else max(across * down, 1)
            for channel in range(len(totals)):
                y[region, channel, row, column] = totals[channel] / count


@jit
def _maximum(
    first: int, end: int, x: Array, images: Array, rows: Array, columns: Array, y: Array
) -> None:
    for region in range(first, end):
        for channel, row, column in np.ndindex(y.shape[1], y.shape[2], y.shape[3]):
            top, bottom = rows[region, row, 0], rows[region, row, 1]
            left, right = columns[region, column, 0], columns[region, column, 1]
            best = -np.inf if top < bottom and left < right else 0.0
            for i in range(top, bottom):
                for j in range(left, right):
                    best = max(best, x[images[region], channel, i, j])
            y[region, channel, row, column] = best


@jit
def _suppress(boxes: Array, order: Array, overlap: float, kept: Array) -> None:
    count = 0
    for a in order:
        area = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
        for b in kept[:count]:
            height = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
            width = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
            if height > 0 and width > 0:
                both = area + (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
                if height * width / (both - height * width) > overlap:
                    break
        else:
            kept[count] = a
            count += 1
            if count == len(kept):
                return
