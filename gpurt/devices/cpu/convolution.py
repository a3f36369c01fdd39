"""Convolution on the CPU. Each thread unfolds, multiplies and finishes a tile within its cache."""

from __future__ import annotations

import itertools

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.cpu.support.float_loops import activate
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import Sweep, over_planes, sweep_of
from gpurt.devices.epilogue import Epilogue
from gpurt.windows import Window, slide

WORKSPACE_BYTES = 32 << 20  # the most that a thread unfolds at once

_TILE_BYTES = 1 << 20
_MIN_COLUMNS = 384  # BLAS repacks the weights for every tile, which narrower ones do not repay
_TASK_WORK = 1 << 22  # multiplications; fewer are not worth waking a thread for


def working_dtype(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    (images, channels), (groups, filters, depth) = x.shape[:2], w.shape
    y = np.empty((images, groups * filters, *window.output), x.dtype)
    if pointwise := window.is_pointwise:
        window = slide([window.pixels], [1])  # one long row
    sweep, pixels, finishing = sweep_of(window), flat(x), finishing_of(epilogue, y)
    planes = pixels.reshape(images, channels, window.pixels)

    threads = max(1, min(xp.threads, y.size * depth // _TASK_WORK))
    tiles = _tiles(images, window.positions, groups * (depth + filters) * x.itemsize, threads)
    # Where there are too few tiles to go round, the threads share the filters too.
    parts = _split(filters, threads // len(tiles) if groups == 1 else 1)

    def run(task: int) -> None:
        (start, stop), (low, high) = tiles[task // len(parts)], parts[task % len(parts)]
        image, position = divmod(start, window.positions)
        if pointwise and position + stop - start <= window.positions:
            columns = planes[image, :, position : position + stop - start]
        else:
            columns = np.empty((channels * window.taps, stop - start), x.dtype)
            unfold(pixels, sweep, channels, start, stop, columns.reshape(-1))
        sums = np.matmul(w[:, low:high], columns.reshape(groups, depth, stop - start))
        sums = sums.reshape(-1, stop - start)
        _scatter(sums, low, start, window.positions, *finishing, y.reshape(-1))

    with single_thread:
        xp.parallel(run, len(tiles) * len(parts))
    return y


def depthwise(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    from gpurt.devices.cpu.depthwise import convolve

    return convolve(xp, x, w, window, epilogue)


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    arguments = flat(columns), sweep_of(window), out.reshape(-1)
    over_planes(xp, len(out), window.positions * window.taps, _fold, *arguments)


def _tiles(images: int, positions: int, column_bytes: int, threads: int) -> list[tuple[int, int]]:
    """Ranges of the batch's output positions: even parts of one image, or whole images."""
    width = min(max(_TILE_BYTES // column_bytes, _MIN_COLUMNS), WORKSPACE_BYTES // column_bytes)
    count = -(-images * positions // max(width, 1))
    if count > threads or images * positions >= threads * _MIN_COLUMNS // 2:
        count = -(-count // threads) * threads
    if count <= images:
        return [(first * positions, end * positions) for first, end in _split(images, count)]
    parts = _split(positions, -(-count // images))
    return [(i * positions + a, i * positions + b) for i in range(images) for a, b in parts]


def _split(length: int, parts: int) -> list[tuple[int, int]]:
    parts = max(1, min(parts, length))
    return list(itertools.pairwise(length * i // parts for i in range(parts + 1)))


def finishing_of(epilogue: Epilogue, y: Array) -> tuple[Array, Array, tuple]:
    bias, residual, activation = epilogue
    bias = np.zeros(y.shape[1], y.dtype) if bias is None else bias
    return flat(bias), flat(residual, y.dtype), tuple(map(y.dtype.type, activation))


@jit
def unfold(x: Array, sweep: Sweep, channels: int, start: int, stop: int, columns: Array) -> None:
    rows, spans, stride, width, pixels, positions = sweep
    first_image, position = divmod(start, positions)
    first_row, first_column = divmod(position, width)
    to = 0
    for channel in range(channels):
        for row_tap in range(len(rows)):
            for tap in range(len(spans)):
                first, end, offset = spans[tap, 0], spans[tap, 1], spans[tap, 2]
                plane = (first_image * channels + channel) * pixels
                row, column, last = first_row, first_column, to + stop - start
                for i in range(to, last):
                    columns[uint64(i)] = 0
                while to < last:
                    count = min(width - column, last - to)
                    if rows[row_tap, row] >= 0:
                        source = plane + rows[row_tap, row] + offset
                        low, high = max(first, column), min(end, column + count)
                        target = to - column + low
                        _copy(x, source + low * stride, stride, columns, target, high - low)
                    to, row, column = to + count, row + 1, 0
                    if row == rows.shape[1]:
                        plane, row = plane + channels * pixels, 0


@jit(inline="always")
def _copy(x: Array, source: int, stride: int, out: Array, to: int, count: int) -> None:
    if stride == 2:  # the compiler vectorises a stride of 1 by itself, and others if it knows them
        for i in range(count):
            out[uint64(to + i)] = x[uint64(source + 2 * i)]
    else:
        for i in range(count):
            out[uint64(to + i)] = x[uint64(source + stride * i)]


@jit
def _scatter(
    sums: Array,
    first_filter: int,
    start: int,
    positions: int,
    bias: Array,
    residual: Array,
    activation: tuple,
    y: Array,
) -> None:
    """Finish a tile of sums [filter, column], and store it image by image."""
    done = 0
    while done < sums.shape[1]:
        image, position = divmod(start + done, positions)
        count = min(positions - position, sums.shape[1] - done)
        for row in range(len(sums)):
            to = (image * len(bias) + first_filter + row) * positions + position
            shift = bias[first_filter + row]
            for i in range(count):
                value = sums[row, uint64(done + i)] + shift
                if len(residual):
                    value += residual[uint64(to + i)]
                y[uint64(to + i)] = activate(value, activation)
        done += count


@jit
def _fold(first_plane: int, end_plane: int, columns: Array, sweep: Sweep, out: Array) -> None:
    rows, spans, stride, width, pixels, positions = sweep
    for plane in range(first_plane, end_plane):
        for row_tap in range(len(rows)):
            for tap in range(len(spans)):
                source = ((plane * len(rows) + row_tap) * len(spans) + tap) * positions
                for row in range(rows.shape[1]):
                    if rows[row_tap, row] >= 0:
                        to = plane * pixels + rows[row_tap, row] + spans[tap, 2]
                        for i in range(spans[tap, 0], spans[tap, 1]):
                            out[uint64(to + i * stride)] += columns[uint64(source + i)]
                    source += width
