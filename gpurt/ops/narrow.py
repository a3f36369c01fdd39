"""Rounding to the narrow types, whose values stay in their storage dtype."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import ModelError

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)


def round_to(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    """`x` rounded to the nearest value of `dtype`."""
    return f.evaluate(xp, converted, x, dtype=dtype)


def converted(
    x: Term, dtype: np.dtype, saturate: bool = False, round_mode: str = "nearest"
) -> Term:
    """`x` as any numeric element type. `saturate` concerns only the float8 types."""
    storage = dtypes.storage(dtype)
    if not dtypes.is_narrow(dtype):
        return x.astype(dtype)
    if storage.kind != "f":
        return _few_bits(x, ml_dtypes.iinfo(dtype)).astype(storage)
    x = x.astype(np.result_type(x.dtype, np.float32))  # wide enough to round only once
    if dtype == E8M0:
        return _power_of_two(x, saturate, round_mode).astype(storage)
    return _rounded(x, dtype, saturate and dtype.itemsize == 1).astype(storage)


def _few_bits(x: Term, limits: Any) -> Term:
    """An integer keeps its low bits. A float that is out of range gives 0, as in ml_dtypes."""
    low, high = int(limits.min), int(limits.max)
    if x.is_float:
        whole = x.astype(np.int32)
        return f.where((whole >= low) & (whole <= high), whole, 0)
    return ((x.astype(np.int8) - low) & (high - low)) + low


def _binade(x: Term) -> Term:
    """The largest power of two not above |x|: 0 for a subnormal, and infinity for NaN."""
    bits = np.dtype(f"i{x.dtype.itemsize}")
    return (x.view(bits) & np.array(np.inf, x.dtype).view(bits)).view(x.dtype)


def _rounded(x: Term, dtype: np.dtype, saturate: bool) -> Term:
    limits = ml_dtypes.finfo(dtype)
    largest = float(limits.max)
    spacing = f.clamp(_binade(x), float(limits.smallest_normal), 2.0 ** (limits.maxexp - 1))
    spacing *= 2.0**-limits.nmant
    y = f.rint(x / spacing) * spacing  # scaling by a power of two is exact

    # What the type makes of these tells which of them it has.
    nan, overflow, zero = np.array([np.nan, np.inf, -0.0], dtype).astype(np.float32)
    if saturate or np.isfinite(overflow):
        y = f.clamp(y, -largest, largest)
    else:
        y = f.where(abs(y) > largest, f.copysign(overflow, y), y)
    if not np.isnan(nan):
        y = f.where(f.equal(y, y), y, nan)
    return y if np.signbit(zero) else y + 0.0


def _power_of_two(x: Term, saturate: bool, round_mode: str) -> Term:
    """float8e8m0 has no sign, no zero and no mantissa."""
    lowest, highest = 2.0**-127, 2.0**127
    x = abs(x.astype(np.float64))  # in which the lowest is no subnormal
    inside = f.clamp(x, lowest, highest)
    below = _binade(inside)
    if round_mode == "up":
        y = f.where(inside > below, below * 2, below)
    elif round_mode == "nearest":
        y = f.where(inside >= below * 1.5, below * 2, below)
    elif round_mode == "down":
        y = below
    else:
        raise ModelError(f"round_mode is '{round_mode}', expected 'up', 'down' or 'nearest'")
    return f.where(f.equal(x, x if saturate else inside), y, np.nan)
