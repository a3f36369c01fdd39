"""Convolution on the GPU: unfold, multiply by cuBLAS, and finish, in chunks of bounded size."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.arguments import window_struct
from gpurt.devices.cuda.support.launch import c_bits, c_type, launch_flat
from gpurt.devices.epilogue import LINEAR, Epilogue
from gpurt.windows import Window

WORKSPACE_BYTES = 256 << 20

_FILE = "convolution.cu"
_BUNDLE = 4  # as in convolution.cu
_SMALL_PLANE = 128  # positions; a product for each image would leave cuBLAS's tiles part empty


def working_dtype(dtype: np.dtype) -> np.dtype:
    return dtype  # float16 runs on tensor cores, which accumulate in float32


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    (images, channels), (groups, filters, depth) = x.shape[:2], w.shape
    x, shape = cupy.ascontiguousarray(x), (images, groups * filters, *window.output)
    finishing, total = _finishing(epilogue), images * window.positions

    def finish(sums: object, start: int, width: int, y: Array) -> None:
        sizes = map(np.int64, (start, width, groups * filters, window.positions))
        count = _threads(groups * filters, width)
        launch_flat(_FILE, f"finish<{c_type(y.dtype)}>", count, sums, *sizes, *finishing, y)

    if window.is_pointwise and groups == 1 and (images == 1 or window.positions >= _SMALL_PLANE):
        y = xp.kernels.gemm.matmul(xp, w[0], x.reshape(images, depth, window.positions))
        y = cupy.ascontiguousarray(y).reshape(shape)
        if any(part is not None for part in epilogue[:2]) or epilogue.activation != LINEAR:
            finish(None, 0, total, y)
        return y

    y, unfold = xp.empty(shape, x.dtype), f"unfold<{c_bits(x.dtype)}, {len(window.image)}>"
    step = max(1, WORKSPACE_BYTES // (groups * (depth + filters) * x.itemsize))
    for start in range(0, total, step):
        width = min(step, total - start)
        columns = xp.empty((groups, depth, width), x.dtype)
        sizes = map(np.int64, (start, width, channels))
        count = _threads(channels, width)
        launch_flat(_FILE, unfold, count, x, window_struct(window), *sizes, columns)
        finish(cupy.ascontiguousarray(xp.kernels.gemm.matmul(xp, w, columns)), start, width, y)
        del columns  # so that the next chunk takes its place
    return y


def depthwise(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    channels, multiplier, _ = w.shape
    y = xp.empty((len(x), channels * multiplier, *window.output), x.dtype)
    name = f"depthwise<{c_type(x.dtype)}, {len(window.image)}>"
    inputs = cupy.ascontiguousarray(x), cupy.ascontiguousarray(w), window_struct(window)
    width, filters = len(x) * window.positions, y.shape[1]
    sizes = map(np.int64, (width, filters, multiplier))
    launch_flat(_FILE, name, _threads(filters, width), *inputs, *sizes, *_finishing(epilogue), y)
    return y


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    name = f"fold<{c_type(out.dtype)}, {len(window.image)}>"
    launch_flat(_FILE, name, out.size, cupy.ascontiguousarray(columns), window_struct(window), out)


def _threads(channels: int, columns: int) -> int:
    return -(-channels // _BUNDLE) * columns


def _finishing(epilogue: Epilogue) -> list[Any]:
    addends = [None if x is None else cupy.ascontiguousarray(x) for x in epilogue[:2]]
    return [*addends, *map(np.float64, epilogue.activation[:3])]
