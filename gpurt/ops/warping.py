"""Operators that read an image between its pixels: GridSample and DeformConv, and AffineGrid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.ops.axes import check_choice, check_shape
from gpurt.ops.convolution import blocks, check_filters, conv_shape, per_channel
from gpurt.ops.facts import SIZES, Operand, batched
from gpurt.ops.registry import op, with_facts
from gpurt.ops.resize import as_integers
from gpurt.ops.resize_filters import cubic
from gpurt.types import Shape
from gpurt.windows import Ints, Window, slide

Taps = tuple[Array, Array]  # indices and their weights, both [tap, image, point]

_MODES = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}  # taps on each axis
_INDEX_BYTES = 32  # of the indices and weights, and their temporaries, for each pixel read


@op("GridSample", since=16, widen_half=True)
@with_facts(shape=lambda x, grid: (*x.shape[:2], *grid.shape[1:-1]), rows=batched)
def grid_sample(
    xp: Namespace, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int
) -> Array:
    check_choice("mode", mode, _MODES)
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    image = x.shape[2:]
    if not image or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(image)):
        raise InputError("expected an input [N, C, D1...Dr] and a grid [N, O1...Or, r]")
    if x.dtype.kind not in "biuf":
        raise UnsupportedError("only real numbers and booleans can be sampled")
    shape = (*x.shape[:2], *grid.shape[1:-1])
    if not x.size or not grid.size:
        return xp.zeros(shape, x.dtype)

    points, axes = grid.reshape(len(x), -1, len(image)), []
    for axis, length in enumerate(image):
        unit = points[..., -1 - axis] + 1  # the grid lists the innermost axis first
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        axes.append(_taps(xp, at, length, _MODES[mode], padding_mode, bool(align_corners)))
    if mode == "nearest":
        return _interpolate(xp, x, axes).reshape(shape)
    y = _interpolate(xp, x.astype(np.result_type(x.dtype, grid.dtype), copy=False), axes)
    y = as_integers(xp, y, x.dtype) if x.dtype.kind in "iu" else y.astype(x.dtype, copy=False)
    return y.reshape(shape)


def _grid_shape(theta: Operand, size: Operand) -> Shape:
    images, _, *image = size.values
    return images, *image, len(image)


@op("AffineGrid", since=20, host=[1], widen_half=True, generates=True)
@with_facts(shape=_grid_shape, rows=lambda theta, size: [[0], SIZES] if theta.rows == 0 else [])
def affine_grid(xp: Namespace, theta: Array, size: np.ndarray, *, align_corners: int) -> Array:
    if size.shape not in ((4,), (5,)) or size.min() < 0:
        raise InputError(f"size is {size.tolist()}, expected [N, C, H, W] or [N, C, D, H, W]")
    images, _, *image = size.tolist()
    rank = len(image)
    check_shape("theta", theta, (images, rank, rank + 1))
    columns = theta.reshape(images, *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, length in enumerate(image):
        edge = 1 if align_corners and length > 1 else 1 - 1 / max(length, 1)
        centres = np.linspace(-edge, edge, length).astype(theta.dtype)
        along = xp.upload(centres.reshape(length, *[1] * (rank - axis)))
        grid = grid + along * columns[..., rank - 1 - axis]
    return grid


@op("DeformConv", since=19, widen_half=True, shape=conv_shape)
@with_facts(rows=lambda x, w, offsets, bias, mask: batched(x, None, offsets, None, mask))
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints | None,
    **sliding: Any,
) -> Array:
    check_filters(x, w, bias, group, kernel_shape)
    window = slide(x.shape[2:], w.shape[2:], **sliding)
    (images, channels), rank, taps = x.shape[:2], x.ndim - 2, window.taps
    if offset_group < 1 or channels % offset_group:
        raise ModelError(f"offset_group is {offset_group}, expected a divisor of {channels}")
    check_shape("offset", offsets, (images, offset_group * taps * rank, *window.output))
    check_shape("mask", mask, (images, offset_group * taps, *window.output))

    y = xp.zeros((images, len(w), *window.output), x.dtype)
    if x.size and y.size:
        sums, filters = y.reshape(images, len(w), -1), w.reshape(group, len(w) // group, -1)
        offsets = offsets.reshape(images, offset_group, taps, rank, -1)
        mask = None if mask is None else mask.reshape(images, offset_group, taps, -1)
        regular = xp.upload(_regular_places(window).astype(x.dtype))
        column_bytes = taps * (channels * x.itemsize + offset_group * 2**rank * _INDEX_BYTES)
        limit = xp.kernels.convolution.WORKSPACE_BYTES // column_bytes
        for n, p in blocks((images, window.positions), limit):
            places = offsets[n, ..., p] + regular[..., p]
            columns = _deformed(xp, x[n], places)
            if mask is not None:
                columns *= mask[n, :, None, :, p]
            columns = columns.reshape(len(columns), group, filters.shape[2], -1)
            product = xp.kernels.gemm.matmul(xp, filters, columns)
            sums[n, :, p] = product.reshape(len(columns), len(w), -1)
    return y if bias is None else y + per_channel(bias, y.ndim)


def _regular_places(window: Window) -> np.ndarray:
    """Where an undeformed window reads, as [tap, axis, position]."""
    rank = len(window.image)
    taps = np.indices(window.kernel).reshape(rank, -1).T * window.dilations - window.before
    corners = np.indices(window.output).reshape(rank, -1).T * window.strides
    return taps[:, :, None] + corners.T


def _deformed(xp: Namespace, x: Array, places: Array) -> Array:
    """Sample [image, group, channel, tap, position] at [image, group, tap, axis, position]."""
    (images, groups, taps, _, positions), image = places.shape, x.shape[2:]
    axes = [
        _taps(xp, places[:, :, :, axis].reshape(images * groups, -1), length, 2, "zeros", False)
        for axis, length in enumerate(image)
    ]
    samples = _interpolate(xp, x.reshape(images * groups, -1, *image), axes)
    return samples.reshape(images, groups, -1, taps, positions)


def _taps(
    xp: Namespace, at: Array, length: int, count: int, padding: str, align_corners: bool
) -> Taps:
    """The `count` pixels around each place on one axis. Any place gives indices within the axis."""
    low, high = (0, length - 1) if align_corners else (-0.5, length - 0.5)
    if count == 1:
        at = xp.rint(at)
    # Far outside, all taps read the same, and an infinite place would give weights of NaN.
    at = _reflect(xp, at, low, high) if padding == "reflection" else xp.clip(at, -4, length + 3)
    steps = xp.arange(count, dtype=at.dtype).reshape(count, 1, 1) - (count - 1) // 2
    indices = xp.floor(at) + steps
    distances = xp.abs(at - indices)
    weights = cubic(xp, distances, -0.75) if count == 4 else 1 - distances
    if padding == "zeros":
        weights *= (indices >= 0) & (indices < length)
    elif padding == "reflection":
        indices = _reflect(xp, indices, low, high)
    return xp.clip(indices.astype(np.int64), 0, length - 1), weights


def _reflect(xp: Namespace, at: Array, low: float, high: float) -> Array:
    if not (span := high - low):
        return xp.zeros(at.shape, at.dtype)
    return high - xp.abs(xp.fmod(xp.abs(at - low), 2 * span) - span)


def _interpolate(xp: Namespace, x: Array, axes: Sequence[Taps]) -> Array:
    """Sample [image, channel, ...] at each image's own points, as [image, channel, point]."""
    indices, weights = axes[0]
    for (inner, inner_weights), length in zip(axes[1:], x.shape[3:], strict=True):
        indices = (indices[:, None] * length + inner).reshape(-1, *inner.shape[1:])
        weights = (weights[:, None] * inner_weights).reshape(indices.shape)
    planes = x.reshape(*x.shape[:2], -1)
    return xp.kernels.resampling.at_points(xp, planes, indices, weights.astype(x.dtype, copy=False))
