"""Resize and Upsample. Every filter is separable, so the axes are resized one after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpurt.devices import Array, Namespace, orders
from gpurt.devices.cpu.support.tape import fixed
from gpurt.errors import InputError, UnsupportedError
from gpurt.ops import resize_filters
from gpurt.ops.axes import allocatable, axes_of, check_choice, check_shape
from gpurt.ops.facts import SIZES, Operand, Rows, Unknown
from gpurt.ops.registry import op
from gpurt.ops.resize_filters import ROUNDINGS, TRANSFORMS, Axis
from gpurt.symbols import Expr, apply
from gpurt.windows import Ints

Axes = Sequence[tuple[int, Axis]]  # each with its place in the shape


def _scaled(length: Any, scale: Any) -> Any:
    if not isinstance(scale, Expr) and scale.is_integer():
        return length * int(scale)
    return apply(_rounded_product, length, scale)


def _rounded_product(length: int, scale: float) -> int:
    return int(np.float32(length * scale))


def _in_proportion(policy: str, axis: int, *given: int) -> int:
    half = len(given) // 2
    return _targets(list(given[:half]), None, np.array(given[half:]), policy)[axis][0]


def _shape(x: Operand, _: Any, scales: Any, sizes: Any, *, attributes: Any) -> tuple[Any, ...]:
    chosen = axes_of(attributes.get("axes") or range(x.rank), x.rank)
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    new: list[Any] = [None] * len(chosen)
    with suppress(Unknown):
        if scales and scales.size != 0:
            new = [_scaled(x.shape[i], s) for i, s in zip(chosen, scales.values, strict=True)]
        elif sizes and policy != "stretch":
            given = *(x.shape[i] for i in chosen), *sizes.values
            new = [apply(_in_proportion, policy, i, *given) for i in range(len(chosen))]
        elif sizes:
            new = sizes.values
    return tuple((dict(enumerate(x.shape)) | dict(zip(chosen, new, strict=True))).values())


def _rows(x: Operand, _: Any, scales: Any, sizes: Any, *, attributes: Any) -> Rows:
    if x.rows is None or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return []
    shape = _shape(x, None, scales, sizes, attributes=attributes)
    return [[i for i, n in enumerate(x.shape) if n == shape[i]], (), (), SIZES]


_BY_SCALES: dict[str, Any] = {
    "taped": True,
    "shape": lambda x, scales: _shape(x, None, scales, None, attributes={}),
    "rows": lambda x, scales: _rows(x, None, scales, None, attributes={}),
}


@op("Resize", since=11, host=[1, 2, 3], taped=True, shape=_shape, rows=_rows)
def resize(
    xp: Namespace,
    x: Array,
    roi: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str | None = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    axes: Ints | None = None,
) -> Array:
    transform = coordinate_transformation_mode
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("coordinate_transformation_mode", transform, TRANSFORMS)
    chosen = axes_of(axes or range(x.ndim), x.ndim)
    lengths = [x.shape[i] for i in chosen]
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    crops = transform == "tf_crop_and_resize"
    regions = _regions(roi if crops else None, len(chosen))
    described = {
        i: Axis(length, *target, transform, *region)
        for i, length, target, region in zip(chosen, lengths, targets, regions, strict=True)
    }
    resized = [described[i].resized if i in described else n for i, n in enumerate(x.shape)]
    shape = allocatable(resized)
    if not math.prod(shape):
        return xp.empty(shape, x.dtype)
    if not x.size:
        raise InputError(f"an empty input cannot be resized to {list(shape)}")

    # Shrinking first keeps the intermediates small. Inner axes cost the most for each output.
    changed = [(i, axis) for i, axis in described.items() if not axis.is_unchanged]
    if last := orders.is_channels_last(x):
        x, changed = orders.to_last(x), [(orders.last_axis(i, x.ndim), a) for i, a in changed]
    changed.sort(key=lambda item: (min(item[1].scale, 1), -item[0]))
    if mode == "nearest":
        y = _nearest(xp, x, changed, nearest_mode)
    else:
        cubic_a = cubic_coeff_a if mode == "cubic" else None
        y = _interpolated(xp, x, changed, cubic_a, bool(antialias), bool(exclude_outside))
    for i, axis in changed if crops else ():
        if (outside := axis.outside()).any():
            mask = xp.upload(outside.reshape(-1, *[1] * (x.ndim - 1 - i)))
            filler = np.array("" if x.dtype.kind == "O" else extrapolation_value).astype(x.dtype)
            y = xp.where(mask, xp.upload(filler), y)
    return orders.from_last(y) if last else y


@op("Resize", since=10, host=[1], **_BY_SCALES)
@op("Upsample", since=7, host=[1], **_BY_SCALES)
def resize_by_scales(xp: Namespace, x: Array, scales: ArrayLike, *, mode: str) -> Array:
    given: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": None}
    mode = "linear" if mode == "bilinear" else mode
    return resize(xp, x, None, np.asarray(scales, np.float32), mode=mode, **given)


def _targets(
    lengths: list[int], scales: np.ndarray | None, sizes: np.ndarray | None, policy: str
) -> list[tuple[int, float]]:
    """Each axis's new length and its scale. An empty tensor stands for an omitted one."""
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    given = [array for array in (scales, sizes) if array is not None and array.size]
    if not lengths:
        return []
    if len(given) != 1:
        raise InputError("expected either scales or sizes, and not both")
    values = given[0].tolist()
    if given[0] is scales:
        check_shape("scales", scales, [len(lengths)])
        if not all(0 < scale < math.inf for scale in values):
            raise InputError(f"scales is {values}, expected positive numbers")
        return [(_scaled(n, s), s) for n, s in zip(lengths, values, strict=True)]

    check_shape("sizes", sizes, [len(lengths)])
    if min(values) < 0:
        raise InputError(f"sizes is {values}, expected no negative length")
    ratios = [size / n if n else 1.0 for n, size in zip(lengths, values, strict=True)]
    if policy == "stretch":
        return list(zip(values, ratios, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(n * scale + 0.5), scale) for n in lengths]


def _regions(roi: np.ndarray | None, count: int) -> list[tuple[float, float]]:
    if roi is None or not roi.size:
        return [(0.0, 1.0)] * count
    check_shape("roi", roi, [2 * count])
    if not np.isfinite(roi).all():
        raise InputError(f"roi is {roi.tolist()}, expected finite numbers")
    return list(zip(roi[:count].tolist(), roi[count:].tolist(), strict=True))


def _nearest(xp: Namespace, x: Array, changed: Axes, rounding: str | None) -> Array:
    """Before opset 11 there is no `rounding`: it is up when shrinking, and otherwise down."""
    for i, axis in changed:
        chosen = ("ceil" if axis.scale < 1 else "floor") if rounding is None else rounding
        check_choice("nearest_mode", chosen, ROUNDINGS)
        x = xp.kernels.gather.take(xp, x, xp.upload(fixed(resize_filters.nearest(axis, chosen))), i)
    return x


def _interpolated(
    xp: Namespace, x: Array, changed: Axes, cubic_a: float | None, antialias: bool, exclude: bool
) -> Array:
    if x.dtype.kind not in "iuf":
        raise UnsupportedError("only real numbers can be interpolated; use the mode 'nearest'")
    if not changed:
        return x
    y = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    for i, axis in changed:
        indices, weights = resize_filters.weighted(axis, cubic_a, antialias, exclude)
        lines = xp.reshape(y, (math.prod(y.shape[:i]), axis.length, -1))
        tables = fixed(indices), fixed(weights.astype(y.dtype))
        resized = xp.kernels.resampling.along_axis(xp, lines, *tables)
        y = resized.reshape(*y.shape[:i], axis.resized, *y.shape[i + 1 :])
    if x.dtype.kind == "f":
        return y.astype(x.dtype, copy=False)
    # Like onnxruntime, truncate after the plain linear filter, and round after the others.
    return as_integers(xp, y if cubic_a is None and not antialias else xp.rint(y), x.dtype)


def as_integers(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    """Truncate and clamp. What is short of an integer by rounding alone reaches it."""
    nearest = xp.rint(x)
    x = xp.where(xp.abs(x - nearest) <= 4 * np.finfo(x.dtype).eps * xp.abs(x), nearest, x)
    limits = np.iinfo(dtype)
    highest = x.dtype.type(limits.max)
    if int(highest) > limits.max:
        highest = np.nextafter(highest, x.dtype.type(0))
    return xp.clip(x, x.dtype.type(limits.min), highest).astype(dtype)
