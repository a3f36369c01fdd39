"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import axis_of, check_shape, single
from gpurt.ops.facts import Operand, Rows, first_axis
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape


def _integer(name: str, value: np.ndarray, least: int) -> int:
    if value.size != 1 or value.item() < least:
        raise InputError(f"{name} is {value.tolist()}, expected one integer from {least} up")
    return value.item()


def _from_parts(xp: Namespace, x: Array) -> Array:
    """Real or complex numbers, from their parts along the last axis."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        expected = "a last axis of 1 (real) or 2 (complex) after the signal's"
        raise InputError(f"the input has shape {list(x.shape)}, expected {expected}")
    x = xp.ascontiguousarray(x)
    return (x if x.shape[-1] == 1 else x.view(np.result_type(x.dtype, np.complex64)))[..., 0]


def _to_parts(xp: Namespace, y: Array, dtype: np.dtype) -> Array:
    parts = 2 if y.dtype.kind == "c" else 1
    pairs = xp.ascontiguousarray(y).view(np.finfo(y.dtype).dtype).reshape(*y.shape, parts)
    return pairs.astype(dtype, copy=False)


def _dft_shape(x: Operand, length: Any, axis: Any, *, inverse: int, onesided: int) -> Shape:
    at = axis_of(axis.numbers[0] if axis else -2, x.rank)
    usual = 2 * (x.shape[at] - 1) if inverse and onesided else x.shape[at]
    n = length.values[0] if length else usual
    n = n // 2 + 1 if onesided and not inverse else n
    return *x.shape[:at], n, *x.shape[at + 1 : -1], 1 if inverse and onesided else 2


def _dft_rows(x: Operand, _: Any, axis: Operand | None) -> Rows:
    return [x.beside(-1, axis.numbers[0] if axis else -2)]


def _stft_shape(x: Operand, step: Operand, window: Any, length: Any, *, onesided: int) -> Shape:
    batch, samples = x.shape_or(3)[:2]
    n = length.values[0] if length else window.size if window else samples
    return batch, (samples - n) // step.values[0] + 1, n // 2 + 1 if onesided else n, 2


@op("DFT", since=17, host=[1, 2], widen_half=True, shape=_dft_shape, rows=_dft_rows)
def dft(
    xp: Namespace,
    x: Array,
    dft_length: np.ndarray | None = None,
    axis: Any = -2,
    *,
    inverse: int,
    onesided: int,
) -> Array:
    signal, axis = _from_parts(xp, x), single(-2 if axis is None else axis, "axis")
    if not -x.ndim <= axis < x.ndim - 1 or axis == -1:
        raise InputError(f"axis is {axis}, expected any but the last of {x.ndim} axes")
    if onesided and (signal.dtype.kind == "c") != bool(inverse):
        needs = "an inverse one needs complex" if inverse else "a forward one needs real"
        raise InputError(f"the transform is one-sided, and {needs} input")
    axis %= x.ndim
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = _integer("dft_length", np.array(usual) if dft_length is None else dft_length, 1)
    fft = xp.kernels.fft
    forward, backward = (fft.rfft, fft.irfft) if onesided else (fft.fft, fft.ifft)
    y = (backward if inverse else forward)(xp, xp.moveaxis(signal, axis, -1), length)
    return _to_parts(xp, xp.moveaxis(y, -1, axis), x.dtype)


@op("STFT", since=17, host=[1, 3], widen_half=True, shape=_stft_shape, rows=first_axis)
def stft(
    xp: Namespace,
    x: Array,
    frame_step: np.ndarray,
    window: Array | None = None,
    frame_length: np.ndarray | None = None,
    *,
    onesided: int,
) -> Array:
    if x.ndim not in (2, 3):
        raise InputError(f"the signal has shape {list(x.shape)}, expected [batch, length, 1 or 2]")
    signal = _from_parts(xp, x[..., None] if x.ndim == 2 else x)  # PyTorch omits the last axis
    samples = signal.shape[1]
    usual = np.array(samples if window is None else window.size)
    length = _integer("frame_length", usual if frame_length is None else frame_length, 1)
    step = min(_integer("frame_step", frame_step, 1), samples)
    check_shape("the window", window, (length,))
    if length > samples:
        raise InputError(f"a frame of {length} samples is longer than the signal of {samples}")

    shape = len(signal), (samples - length) // step + 1, length
    strides = signal.strides[0], step * signal.itemsize, signal.itemsize
    frames = xp.as_strided(signal, shape, strides)
    if window is not None:
        # Exact products. Rounded ones can cancel to 0, whose phase a vocoder then takes as 0 / 0.
        frames = frames * window.astype(np.float64)
    fft = xp.kernels.fft
    y = (fft.rfft if onesided and signal.dtype.kind != "c" else fft.fft)(xp, frames, length)
    return _to_parts(xp, y[..., : length // 2 + 1] if onesided else y, x.dtype)


def cosine_window(
    weights: Sequence[float], xp: Namespace, size: np.ndarray, periodic: int, output_datatype: int
) -> Array:
    length = _integer("size", size, 0)
    period = length if periodic else length - 1
    angles = xp.arange(length, dtype=np.float64) * (math.tau / period if period else math.nan)
    window: Any = sum(c * xp.cos(k * angles) for k, c in enumerate(weights))
    dtype = dtypes.storage(dtypes.from_onnx(output_datatype))
    # An integer window is 1 at its peak alone, which float64 may miss by a rounding error.
    return (window if dtype.kind == "f" else window.astype(np.float32)).astype(dtype)


_WINDOW = {"since": 17, "host": [0], "generates": True, "shape": lambda size: tuple(size.values)}
op("HannWindow", **_WINDOW)(partial(cosine_window, (0.5, -0.5)))
op("BlackmanWindow", **_WINDOW)(partial(cosine_window, (0.42, -0.5, 0.08)))


@op("HammingWindow", **_WINDOW)
def hamming_window(
    xp: Namespace,
    size: np.ndarray,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,  # fixed, until later opsets made them attributes with other defaults
    beta: float = 21 / 46,
) -> Array:
    return cosine_window((alpha, -beta), xp, size, periodic, output_datatype)


@op("MelWeightMatrix", since=17, host=[0, 1, 2, 3, 4], generates=True)
@with_facts(shape=lambda bands, length: (length.values[0] // 2 + 1, bands.values[0]))
def mel_weight_matrix(
    xp: Namespace,
    num_mel_bins: np.ndarray,
    dft_length: np.ndarray,
    sample_rate: np.ndarray,
    lower_edge_hertz: np.ndarray,
    upper_edge_hertz: np.ndarray,
    *,
    output_datatype: int,
) -> Array:
    bands = _integer("num_mel_bins", num_mel_bins, 0)
    length, rate = _integer("dft_length", dft_length, 0), _integer("sample_rate", sample_rate, 1)
    hertz = np.array([lower_edge_hertz.item(), upper_edge_hertz.item()], np.float64)
    low, high = 2595 * np.log10(1 + hertz / 700)
    # As in onnxruntime and the standard's test, the last corner stops a step short of `high`.
    mels = low + np.arange(bands + 2) * ((high - low) / (bands + 2))
    corners = np.floor((length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    if not 0 <= hertz[0] <= hertz[1] or not corners[-1] <= length // 2:
        raise InputError(f"the edges are {hertz.tolist()} Hz, expected a range in [0, {rate / 2}]")

    corners = xp.upload(corners)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = xp.arange(length // 2 + 1, dtype=np.float64)[:, None]
    widths = xp.maximum(xp.where(bins < peak, peak - left, right - peak), 1)
    triangles = xp.maximum(1 - xp.abs(bins - peak) / widths, 0)
    return triangles.astype(dtypes.storage(dtypes.from_onnx(output_datatype)))
