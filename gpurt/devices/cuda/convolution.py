"""Convolution on the GPU. Products leave the channels last in memory."""

from __future__ import annotations

import functools
from struct import pack

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support import filters, images, products, tilings
from gpurt.devices.cuda.support.arguments import WIDEST
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.devices.cuda.support.strides import address_of
from gpurt.devices.cuda.support.tilings import Multiplier
from gpurt.devices.epilogue import LINEAR, Activation, Epilogue
from gpurt.windows import Window

WORKSPACE_BYTES = 256 << 20

_DEEP = 1024  # bytes of terms; beside these, a pass that finishes the sums is cheap
_MANY_FILTERS = 128  # beside these, unfolding is cheap,
_CACHED_BYTES = 8 << 20  # so long as the patches stay in the cache


def working_dtype(dtype: np.dtype) -> np.dtype:
    return dtype  # float16 runs on tensor cores, which accumulate in float32


def dense(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    groups, count, _, _ = w.shape
    lines = cupy.ascontiguousarray(w.swapaxes(2, 3)).reshape(groups, count, -1)
    bias, residual = _addends(epilogue, channels_last=True)
    multiplier = _multiplier(x.dtype, tilings.card().capability, xp.allow_tf32)
    if groups == 1 and _suits_cublas(len(x), window, lines[0], multiplier):
        finishing = Epilogue(bias, residual, epilogue.activation)
        return _through_cublas(xp, _patches(x, window), lines[0], finishing)
    y = images.empty((len(x), groups * count, *window.output), x.dtype)
    filters.multiply(x, lines, window, multiplier, _epilogue(y, bias, residual, epilogue[2]))
    return y


def depthwise(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    channels, multiplier, taps = w.shape
    sweep = images.sweep(images.form(x), window, multiplier)
    y = images.empty((len(x), channels * multiplier, *window.output), x.dtype, sweep.channels_last)
    by_tap = _aligned(w.transpose(2, 0, 1)).reshape(taps, -1)
    bias, residual = _addends(epilogue, sweep.channels_last)
    filters.depthwise(x, by_tap, sweep, y.size, _epilogue(y, bias, residual, epilogue.activation))
    return y


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    name = f"fold<{c_type(out.dtype)}, {len(window.image)}>"
    arguments = cupy.ascontiguousarray(columns), images.by_value(images.window_fields(window)), out
    launch_flat("convolution.cu", name, out.size, *arguments)


def _suits_cublas(batch: int, window: Window, w: Array, multiplier: Multiplier) -> bool:
    """Whether its product is so much faster than ours as to repay the passes around it."""
    line = w.shape[1] * w.itemsize
    if line < _DEEP or window.is_pointwise:
        return line >= _DEEP
    small = batch * window.positions * line <= _CACHED_BYTES
    return small and len(w) >= _MANY_FILTERS and not multiplier.on_tensor_cores


def _patches(x: Array, window: Window) -> Array:
    if window.is_pointwise:
        return x.transpose(0, *range(2, x.ndim), 1)
    return products.unfolded(filters.readable(x), window)


def _through_cublas(xp: Namespace, patches: Array, w: Array, epilogue: Epilogue) -> Array:
    """From [images, *outputs, terms] and [filters, terms]."""
    to_first = 0, -1, *range(1, patches.ndim - 1)
    if epilogue.bias is None and epilogue.residual is None and epilogue.activation == LINEAR:
        return xp.kernels.gemm.matmul(xp, patches, w.T).transpose(to_first)
    sums = xp.kernels.gemm.matmul(xp, patches, w.T, _sum_type(w.dtype))
    y = sums if sums.dtype == w.dtype else cupy.ndarray(sums.shape, w.dtype)
    name, struct = _epilogue(y, *epilogue)
    products.Finish(y.size, len(w), images.vector_width(len(w), y.dtype), name)(sums, struct)
    return y.transpose(to_first)


def _addends(epilogue: Epilogue, channels_last: bool) -> tuple[Array | None, Array | None]:
    """The bias and the residual as kernels read them. They must be held until the launch."""
    bias, residual, _ = epilogue
    residual = None if residual is None else images.dense(residual, channels_last)
    return None if bias is None else _aligned(bias), residual


def _aligned(x: Array) -> Array:
    return x if x.flags.c_contiguous and address_of(x) % WIDEST == 0 else x.copy()


def _epilogue(
    y: Array, bias: Array | None, residual: Array | None, activation: Activation
) -> tuple[str, np.ndarray]:
    addresses = [0 if array is None else address_of(array) for array in (y, bias, residual)]
    fields = pack("3Q", *addresses) + _activation(activation, y.dtype)
    return f"FloatEpilogue<{c_type(y.dtype)}", images.by_value(fields)


@functools.lru_cache(256)
@np.errstate(over="ignore")
def _activation(activation: Activation, dtype: np.dtype) -> bytes:
    numbers = np.array(activation[:3], _sum_type(dtype)).tobytes()
    return numbers + bytes(len(numbers) % 8)


def _sum_type(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


@functools.cache
def _multiplier(dtype: np.dtype, capability: int, allow_tf32: bool) -> Multiplier:
    if dtype == np.float16 and capability >= 75:
        return products.on_tensor_cores("half", "half", dtype.itemsize)
    if dtype == np.float32 and capability >= 80 and allow_tf32:
        return products.on_tensor_cores("tf32", "tf32", dtype.itemsize)
    return Multiplier(f"Lanes<{c_type(dtype)}", dtype.itemsize, _sum_type(dtype))
