"""Convolution of 8-bit integers. It runs in a float type wide enough to keep every sum exact."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import check_shape
from gpurt.ops.convolution import conv, conv_shape, per_channel
from gpurt.ops.facts import first_axis
from gpurt.ops.registry import op, with_facts

_FLOAT32_DEPTH = 2**24 // 255**2  # how many products of two 8-bit differences float32 can sum


@op("ConvInteger", since=10, shape=conv_shape, rows=first_axis)
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attributes: Any,
) -> Array:
    if w.ndim < 3:
        raise InputError(f"the weights have shape {list(w.shape)}, expected a rank of at least 3")
    exact = np.float32 if math.prod(w.shape[1:]) <= _FLOAT32_DEPTH else np.float64
    x, w = x.astype(exact), w.astype(exact)
    if x_zero_point is not None:
        x -= _parameter("x_zero_point", x_zero_point)
    if w_zero_point is not None:
        w -= _parameter("w_zero_point", w_zero_point, len(w)).reshape(-1, *[1] * (w.ndim - 1))
    sums = conv(xp, x, w, **attributes)
    may_overflow = math.prod(w.shape[1:]) * 255**2 >= 2**31  # then it wraps, as integers do
    return (sums.astype(np.int64) if may_overflow else sums).astype(np.int32)


@op("QLinearConv", since=10, rows=first_axis)
@with_facts(shape=lambda x, *rest, attributes: conv_shape(x, rest[2], attributes=attributes))
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(xp, x, w, x_zero_point, w_zero_point, **attributes)
    check_shape("the bias", bias, [len(w)])
    if bias is not None:
        sums += per_channel(bias, x.ndim)
    scale = _parameter("x_scale", x_scale) * _parameter("w_scale", w_scale, len(w))
    y = sums.astype(np.float32)
    y *= per_channel(scale / _parameter("y_scale", y_scale), x.ndim)
    xp.rint(y, out=y)
    y += _parameter("y_zero_point", y_zero_point)
    limits = np.iinfo(y_zero_point.dtype)
    return xp.clip(y, limits.min, limits.max, out=y).astype(y_zero_point.dtype)


def _parameter(name: str, values: Array, filters: int = 1) -> Array:
    """A scale or a zero point as a vector: one value, or one for each filter."""
    if values.ndim > 1 or values.size not in (1, filters):
        expected = "a scalar" if filters == 1 else f"a scalar or [{filters}]"
        raise InputError(f"{name} has shape {list(values.shape)}, expected {expected}")
    return values.reshape(-1)
