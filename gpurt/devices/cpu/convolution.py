"""Convolution on the CPU. Results lie channels-last."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu import gemm
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.depthwise import convolve
from gpurt.devices.cpu.support.products import floats, images
from gpurt.devices.cpu.support.products.intrinsics import HAS_AVX2
from gpurt.devices.cpu.support.products.pieces import Gather
from gpurt.devices.epilogue import Epilogue, finish
from gpurt.devices.orders import from_last, is_channels_last, to_last
from gpurt.windows import Window

WORKSPACE_BYTES = 32 << 20  # the most that is unfolded at once

_FEW = 32  # filters or channels
_ZERO = tape.fixed(np.zeros((), np.float32))


def working_dtype(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    w = tape.contiguous(w).reshape(*w.shape[:2], -1)
    (groups, filters, depth), (bias, residual, activation) = w.shape, epilogue
    y = tape.aligned((len(x), *window.output, groups * filters), x.dtype)
    in_tiles, channels = _suits_tiles(y, w), x.shape[1] // groups
    # Tiles read any layout, but many of them repay a copy that brings the channels together.
    together = in_tiles and (is_channels_last(x) or min(channels, filters) >= _FEW)
    if not (images.is_inside(window) and x.flags.aligned):
        x, window, _ = images.padded(xp, x, window, _ZERO, together)
    elif together and not is_channels_last(x):
        x = from_last(layouts.contiguous(xp, to_last(x)))
    outputs, across, taps = images.windows_of(x, window)
    gather = Gather(outputs, (groups, channels * across), ((channels, across), *taps))
    residual = None if residual is None else layouts.contiguous(xp, to_last(residual))
    if in_tiles:
        weights, workers = (
            w.reshape(-1, depth).T,
            gemm.workers_for(xp, y.size * depth, x.size + w.size),
        )
        floats.multiply(x, gather, weights, Epilogue(bias, residual, activation), y, workers)
        return from_last(y)
    if window.is_pointwise:
        rows = layouts.contiguous(xp, to_last(x)).reshape(-1, groups, depth)
        _multiply(xp, rows.swapaxes(0, 1), w, y)
    else:
        _unfold_and_multiply(xp, x, gather, w, y)
    if bias is not None and residual is not None:
        tape.run(np.add, y, bias, y)
    return from_last(finish(xp, y, bias if residual is None else residual, activation))


def _suits_tiles(y: Array, w: Array) -> bool:
    """A few filters do not repay unfolding, however good BLAS is. One output needs none."""
    if y.dtype != np.float32 or (y.size == y.shape[-1] and w.size >= gemm.MANY_WEIGHTS):
        return False
    return HAS_AVX2 or w.shape[1] <= _FEW


def _unfold_and_multiply(xp: Namespace, x: Array, gather: Gather, w: Array, y: Array) -> None:
    """Some images at a time, or else some slices of one."""
    groups, _, depth = w.shape
    shape, strides = zip(gather.groups, *gather.terms, *gather.rows, strict=True)
    windows = as_strided(x, shape, [stride * x.itemsize for stride in strides])
    slice_size = math.prod(y.shape[2:-1]) * groups * depth
    slices = max(WORKSPACE_BYTES // (slice_size * x.itemsize), 1)
    together = max(slices // y.shape[1], 1)
    room = tape.empty(min(slices * slice_size, windows.size), x.dtype)
    for n, i in itertools.product(range(0, len(y), together), range(0, y.shape[1], slices)):
        part = slice(n, n + together), slice(i, i + slices)
        seen = windows[:, *[slice(None)] * len(gather.terms), *part]
        layouts.assign(xp, columns := room[: seen.size].reshape(seen.shape), seen)
        _multiply(xp, columns.reshape(groups, depth, -1).swapaxes(1, 2), w, y[part])


def _multiply(xp: Namespace, rows: Array, w: Array, y: Array) -> None:
    gemm.through_blas(xp, rows, w.swapaxes(1, 2), y.reshape(-1, *w.shape[:2]).swapaxes(0, 1))


def depthwise(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    return convolve(xp, x, w, window, epilogue)


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    from gpurt.devices.cpu.support import folding  # Numba takes time to load

    folding.fold(xp, columns, window, out)
