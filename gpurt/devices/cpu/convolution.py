"""Convolution on the CPU. Results lie channels-last."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu import gemm
from gpurt.devices.cpu.depthwise import convolve
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.products import floats, images
from gpurt.devices.cpu.support.products.intrinsics import HAS_AVX2
from gpurt.devices.cpu.support.products.pieces import Gather
from gpurt.devices.epilogue import Epilogue, finish
from gpurt.devices.orders import from_last, to_last
from gpurt.windows import Window

WORKSPACE_BYTES = 32 << 20  # the most that is unfolded at once

_FEW_FILTERS = 32  # they do not repay unfolding, however good BLAS is


def working_dtype(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    (groups, filters, depth), (bias, residual, activation) = w.shape, epilogue
    y = tape.empty((len(x), *window.output, groups * filters), x.dtype)
    in_tiles = x.dtype == np.float32 and (HAS_AVX2 or filters <= _FEW_FILTERS)
    if not (images.is_inside(window) and x.flags.aligned):
        x, window, _ = images.padded(x, window, 0, in_tiles and x.strides[1] <= x.strides[-1])
    outputs, across, taps = images.windows_of(x, window)
    channels = x.shape[1] // groups
    gather = Gather(outputs, (groups, channels * across), ((channels, across), *taps))
    residual = None if residual is None else to_last(residual)
    if in_tiles:
        weights = (w if groups == 1 else tape.contiguous(w)).reshape(-1, depth).T
        epilogue = Epilogue(
            bias, residual if residual is None else tape.contiguous(residual), activation
        )
        workers = gemm.workers_for(xp, y.size * depth, x.size + w.size)
        floats.multiply(x, gather, weights, epilogue, y, workers)
        return from_last(y)
    _through_blas(xp, x, gather, w, y)
    if bias is not None and residual is not None:
        tape.run(np.add, y, bias, y)
    return from_last(finish(xp, y, bias if residual is None else residual, activation))


def _through_blas(xp: Namespace, x: Array, gather: Gather, w: Array, y: Array) -> None:
    """Unfold and multiply some images at a time, or else some slices of one."""
    (groups, filters, depth), rank = w.shape, len(gather.terms)
    shape, strides = zip(gather.groups, *gather.terms, *gather.rows, strict=True)
    windows = as_strided(x, shape, [stride * x.itemsize for stride in strides])
    slice_bytes = math.prod(y.shape[2:-1]) * groups * depth * x.itemsize
    slices = max(WORKSPACE_BYTES // slice_bytes, 1)
    together, room = max(slices // y.shape[1], 1), None
    for n, i in itertools.product(range(0, len(y), together), range(0, y.shape[1], slices)):
        part = slice(n, n + together), slice(i, i + slices)
        columns = windows[:, *[slice(None)] * rank, *part]
        if (
            depth * groups != x.shape[1]
            or not to_last(x).flags.c_contiguous
            or x.shape[2:] != y.shape[1:-1]
        ):
            room = tape.empty(columns.size, x.dtype) if room is None else room
            tape.run(np.copyto, copy := room[: columns.size].reshape(columns.shape), columns)
            columns = copy
        out = y[part].reshape(-1, groups, filters).swapaxes(0, 1)
        gemm.through_blas(
            xp, columns.reshape(groups, depth, -1).swapaxes(1, 2), w.swapaxes(1, 2), out
        )


def depthwise(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    return convolve(xp, x, w, window, epilogue)


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    from gpurt.devices.cpu.support import folding  # Numba takes time to load

    folding.fold(xp, columns, window, out)
