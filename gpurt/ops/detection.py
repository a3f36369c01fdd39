"""Operators on boxes: pooling over regions of interest, and non-maximum suppression."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import check_choice, check_shape, single
from gpurt.ops.facts import Operand, Rows, batched
from gpurt.ops.registry import op
from gpurt.types import Shape
from gpurt.windows import Ints

_MIN_SAMPLE_LIMIT = 1024  # along one side of a bin; a garbage region must not run for ever


def _shape(x: Operand, rois: Operand, *, attributes: Any) -> Shape:
    sides = attributes.get("output_height"), attributes.get("output_width")
    return rois.shape_or(2)[0], x.shape_or(4)[1], *(attributes.get("pooled_shape") or sides)


def _rows(x: Operand, *regions: Operand) -> Rows:
    return batched(None, *regions)


@op("RoiAlign", since=10, widen_half=True, shape=_shape, rows=_rows)
def roi_align(
    xp: Namespace,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",  # the only one before opset 16
) -> Array:
    transform = coordinate_transformation_mode
    check_choice("mode", mode.lower(), ("avg", "max"))
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    if sampling_ratio < 0:
        raise ModelError(f"sampling_ratio is {sampling_ratio}, expected at least 0")
    y = _pooled(xp, x, rois, 4, (output_height, output_width))
    check_shape("batch_indices", batch_indices, rois.shape[:1])
    if not y.size:
        return y

    corners = rois * spatial_scale - (0.5 if transform == "half_pixel" else 0)
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    sizes = sizes if transform == "half_pixel" else xp.maximum(sizes, 1)
    bins = sizes / xp.upload(np.array([output_width, output_height], x.dtype))
    samples = xp.full(bins.shape, sampling_ratio, bins.dtype) if sampling_ratio else xp.ceil(bins)
    limit = max(_MIN_SAMPLE_LIMIT, *x.shape[2:])
    xp.require(samples <= limit, f"a region is NaN, or its bins have over {limit} samples a side")
    samples = xp.where((samples > 0) & (samples <= limit), samples, 0).astype(np.int64)
    images = _images(xp, batch_indices, len(x))
    xp.kernels.regions.align(xp, x, (images, starts, bins, samples), mode.lower() == "max", y)
    return y


@op("MaxRoiPool", widen_half=True, shape=_shape, rows=_rows)
def max_roi_pool(
    xp: Namespace, x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float
) -> Array:
    y = _pooled(xp, x, rois, 5, pooled_shape)
    if not y.size:
        return y
    corners = rois[:, 1:] * spatial_scale
    corners = xp.copysign(xp.floor(xp.abs(corners) + 0.5), corners)  # halves round away from zero
    spans = []  # of the rows, then of the columns: [region, bin, first or end]
    for column, bins, length in zip((1, 0), pooled_shape, x.shape[2:], strict=True):
        first, last = corners[:, column, None], corners[:, column + 2, None]
        edges = xp.maximum(last - first + 1, 1) / bins * xp.arange(bins + 1, dtype=x.dtype)
        ends = [xp.floor(edges[:, :-1, None]), xp.ceil(edges[:, 1:, None])]
        span = xp.clip(xp.kernels.copy.concatenate(xp, ends, 2) + first[..., None], 0, length)
        spans.append(xp.where(xp.isnan(span), 0, span).astype(np.int64))
    xp.kernels.regions.maximum(xp, x, _images(xp, rois[:, 0], len(x)), spans[0], spans[1], y)
    return y


def _pooled(xp: Namespace, x: Array, rois: Array, columns: int, bins: Ints) -> Array:
    """The result of pooling over regions, still to be filled."""
    if len(bins) != 2 or min(bins) < 1:
        raise ModelError(f"the pooled shape is {list(bins)}, expected two positive lengths")
    if x.ndim != 4 or rois.shape[1:] != (columns,):
        raise InputError(f"expected an input [N, C, H, W] and regions [R, {columns}]")
    y = xp.empty((len(rois), x.shape[1], *bins), x.dtype)
    if y.size and not x.size:
        raise InputError("there are regions, but the input is empty")
    return y


def _images(xp: Namespace, indices: Array, count: int) -> Array:
    valid = (indices >= 0) & (indices < count)
    xp.require(valid, f"a region's batch index is outside [0, {count})")
    return xp.where(valid, indices, 0).astype(np.int64)


@op("NonMaxSuppression", since=10, host=[2, 3, 4], shape=lambda: (None, 3))
def non_max_suppression(
    xp: Namespace,
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: np.ndarray | None = None,
    iou_threshold: np.ndarray | None = None,
    score_threshold: np.ndarray | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise InputError("expected boxes [N, B, 4] and scores [N, C, B]")
    asked = _scalar("max_output_boxes_per_class", max_output_boxes_per_class) or 0
    most, overlap = min(asked, boxes.shape[1]), _scalar("iou_threshold", iou_threshold) or 0.0
    if not 0 <= overlap <= 1:
        raise InputError(f"iou_threshold is {overlap}, expected a number from 0 to 1")
    if most <= 0 or not scores.size:
        return xp.empty((0, 3), np.int64)

    a, b = boxes[..., :2], boxes[..., 2:]
    corners = [a - b / 2, a + b / 2] if center_point_box else [xp.minimum(a, b), xp.maximum(a, b)]
    boxes = xp.kernels.copy.concatenate(xp, corners, 2)
    floor = _scalar("score_threshold", score_threshold)
    eligible = ~xp.isnan(scores) if floor is None else scores > floor
    kept = xp.to_host(xp.kernels.regions.suppress(xp, boxes, scores, eligible, most, overlap))
    images, classes, _ = np.nonzero(kept >= 0)
    return xp.upload(np.stack([images, classes, kept[kept >= 0]], axis=1).astype(np.int64))


def _scalar(name: str, array: np.ndarray | None) -> Any:
    return None if array is None or not array.size else single(array, name)
