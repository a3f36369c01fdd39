"""The narrow types: rounding to them, and widening weights that are stored in them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.graph import INTERNAL
from gpurt.ops.axes import check_choice
from gpurt.ops.registry import op, with_facts

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
WORDS = np.dtype(np.uint16)  # the bits of bfloat16 values
_MIN_STORED = 1 << 16  # elements; fewer are not worth widening in every run


def as_stored(array: np.ndarray) -> np.ndarray | None:
    """The words of large narrow weights, packed along the last axis.

    Integers count up from their least value, as the packed product's codes do.
    """
    if not dtypes.is_narrow(array.dtype) or array.size < _MIN_STORED:
        return None
    words, width = array.view(f"u{array.itemsize}"), dtypes.bits(array.dtype)
    if width >= 8:
        return words
    if 8 % width or array.shape[-1] * width % 8:
        return None
    return packed(words ^ _sign_bit(array.dtype), width)


def packed(codes: np.ndarray, bits: int) -> np.ndarray:
    """The low bits of bytes, laid end to end along the last axis, lowest bits first."""
    count = 8 // bits
    words = np.zeros((*codes.shape[:-1], -(-codes.shape[-1] // count)), np.uint8)
    for i in range(count):
        part = codes[..., i::count]
        words[..., : part.shape[-1]] |= (part & 2**bits - 1) << i * bits
    return words


def _sign_bit(dtype: np.dtype) -> int:
    return 2 ** (dtypes.bits(dtype) - 1) if dtypes.storage(dtype).kind == "i" else 0


def _widened_shape(words: Any, *, dtype: np.dtype) -> tuple[Any, ...]:
    return *words.shape[:-1], words.shape[-1] * max(8 // dtypes.bits(dtype), 1)


@op("Widen", domain=INTERNAL, prepared=True, exact=True)
@with_facts(shape=_widened_shape, rows=lambda x: [range(x.rank - 1)])
def widen(xp: Namespace, *, dtype: np.dtype) -> Callable[[Array], Array]:
    """From what `as_stored` gives to the storage dtype."""
    if (width := dtypes.bits(dtype)) == 16:
        return partial(f.evaluate, xp, from_words)
    if width == 8 and dtype != E8M0:
        return partial(f.evaluate, xp, _from_float8, dtype=dtype)
    return _look_up(xp, dtypes.widen((_codes_of_bytes(width) ^ _sign_bit(dtype)).view(dtype)))


def splitter(xp: Namespace, bits: int) -> Callable[[Array], Array]:
    """From bytes to the unsigned codes that they hold, along the last axis."""
    return _look_up(xp, _codes_of_bytes(bits)) if bits < 8 else lambda codes: codes


def _codes_of_bytes(bits: int) -> np.ndarray:
    return (np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1).astype(np.uint8)


def _look_up(xp: Namespace, values: np.ndarray) -> Callable[[Array], Array]:
    table = xp.upload(values.view(f"u{values[0].nbytes}").ravel())  # all that each byte holds
    return lambda words: table.take(words).view(values.dtype)


def from_words(words: Term) -> Term:
    return (words.astype(np.uint32) * 2**16).view(np.float32)


def to_words(x: Term) -> Term:
    """`x` is a float32 that bfloat16 holds exactly."""
    return f.call("right_shift", x.view(np.uint32), 16).astype(WORDS)


def _from_float8(words: Term, dtype: np.dtype) -> Term:
    """By arithmetic, which is quicker than a look-up, and meets no subnormal."""
    limits, code = ml_dtypes.finfo(dtype), words.astype(np.int32)
    magnitude = code & 127
    bits = magnitude * 2 ** (23 - limits.nmant) + (limits.minexp + 126) * 2**23
    small = magnitude.astype(np.float32) * float(limits.smallest_subnormal)
    y = f.where(magnitude < 2**limits.nmant, small, bits.view(np.float32))
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    for special in np.flatnonzero(~np.isfinite(values[:128])).tolist():
        y = f.where(f.equal(magnitude, special), float(values[special]), y)
    y = f.where(code > 127, -y, y)
    return f.where(f.equal(code, 128), np.nan, y) if np.isnan(values[128]) else y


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
    if (x.dtype, dtype) == (dtypes.FLOAT32, dtypes.BFLOAT16):
        return f.call("round_to_bfloat16", x)
    if dtype == E8M0:
        return _power_of_two(x, saturate, round_mode).astype(storage)
    return _rounded(x, dtype, saturate and dtype.itemsize == 1).astype(storage)


@np.errstate(invalid="ignore")
def _few_bits(x: Term, limits: Any) -> Term:
    """An integer keeps its low bits. The spec does not say what a float out of range does.

    It does as in the installed ml_dtypes, which is the same up to 0.6, and gives 0 from 0.7.
    """
    low, high = int(limits.min), int(limits.max)
    whole = x.astype(np.int32 if x.is_float else np.int8)
    if x.is_float and not np.float32(high + 2).astype(limits.dtype):
        return f.where((whole >= low) & (whole <= high), whole, 0)
    return ((whole - low) & (high - low)) + low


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
    check_choice("round_mode", round_mode, ("up", "down", "nearest"))
    lowest, highest = 2.0**-127, 2.0**127
    x = abs(x.astype(np.float64))  # in which the lowest is no subnormal
    inside = f.clamp(x, lowest, highest)
    below = _binade(inside)
    if round_mode == "up":
        y = f.where(inside > below, below * 2, below)
    elif round_mode == "nearest":
        y = f.where(inside >= below * 1.5, below * 2, below)
    else:
        y = below
    return f.where(f.equal(x, x if saturate else inside), y, np.nan)
