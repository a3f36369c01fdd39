"""DequantizePacked: the block formats of GGUF weight files.

A format cuts a block's bytes into named fields, and has a function from those to the values. Each
field is an array with one row for each block.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError, UnsupportedError
from gpurt.ops.narrow import round_to
from gpurt.ops.registry import F, op

_CHUNK = 1 << 22  # values decoded at a time, which bounds the temporaries

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Format(NamedTuple):
    decode: Callable[..., Array]
    values: int  # in a block
    fields: dict[str, int]  # the bytes of each, in order


FORMATS: dict[str, Format] = {}


def _format(name: str, values: int, **fields: int) -> Callable[[F], F]:
    def register(decode: F) -> F:
        FORMATS[f"gguf:{name}"] = Format(decode, values, fields)
        return decode

    return register


@op("DequantizePacked", prepared=True, exact=True, shape=lambda *, shape: shape)
def dequantize_packed(
    xp: Namespace, *, format: str, shape: tuple[int, ...], output_dtype: int
) -> Callable[[Array], Array]:
    if format not in FORMATS:
        raise UnsupportedError(f"format '{format}' is not one of {', '.join(sorted(FORMATS))}")
    return partial(_decode, xp, FORMATS[format], shape, dtypes.from_onnx(output_dtype))


def _decode(
    xp: Namespace, format: Format, shape: tuple[int, ...], dtype: np.dtype, x: Array
) -> Array:
    if not shape or min(shape) < 0 or shape[-1] % format.values:
        raise InputError(f"shape {list(shape)} does not end in a multiple of {format.values}")
    count, ends = math.prod(shape) // format.values, np.cumsum([*format.fields.values()]).tolist()
    if x.shape != (count * ends[-1],):
        raise InputError(f"expected {count * ends[-1]} bytes, got shape {list(x.shape)}")
    blocks, step = x.reshape(count, ends[-1]), _CHUNK // format.values
    spans = list(map(slice, [0, *ends], ends))
    result = xp.empty((count, format.values), dtypes.storage(dtype))
    for start in range(0, count, step):
        rows = blocks[start : start + step]
        fields = {name: rows[:, span] for name, span in zip(format.fields, spans, strict=True)}
        result[start : start + step] = round_to(xp, format.decode(xp, **fields), dtype)
    return result.reshape(shape)


def _number(field: Array, dtype: Any = np.float16) -> Array:
    return field.copy().view(dtype).astype(np.float32)


def _planes(xp: Namespace, field: Array, bits: int, run: int) -> Array:
    """Codes of `bits` bits: the lowest of `run` bytes, then their next, and so on for each run."""
    shifts = xp.upload(np.arange(0, 8, bits, dtype=np.int16)[:, None])
    codes = (field.reshape(len(field), -1, 1, run) >> shifts) & (2**bits - 1)
    return codes.reshape(len(field), -1)


def _scaled(xp: Namespace, codes: Array, scales: Array, *offsets: Array) -> Array:
    """The codes fall into equal groups, one for each scale and offset."""
    groups = codes.reshape(*scales.shape, -1)
    values = f.evaluate(xp, _affine, groups, *[x[..., None] for x in (scales, *offsets)])
    return values.reshape(codes.shape)


def _affine(code: Term, scale: Term, offset: Term | None = None) -> Term:
    value = code.astype(np.float32) * scale
    return value + offset if offset else value


def _look_up(xp: Namespace, table: np.ndarray, codes: Array) -> Array:
    return xp.upload(table.astype(np.float32)).take(codes)


@_format("q4_0", 32, scale=2, low=16)
@_format("q4_1", 32, scale=2, offset=2, low=16)
@_format("q5_0", 32, scale=2, high=4, low=16)
@_format("q5_1", 32, scale=2, offset=2, high=4, low=16)
def _nibbles(
    xp: Namespace, scale: Array, low: Array, offset: Array | None = None, high: Array | None = None
) -> Array:
    codes = _planes(xp, low, 4, 16)
    if high is not None:
        codes |= _planes(xp, high, 1, 1) << 4
    if offset is None:
        return _scaled(xp, codes - (8 if high is None else 16), _number(scale))
    return _scaled(xp, codes, _number(scale), _number(offset))


@_format("q8_0", 32, scale=2, codes=32)
@_format("q8_1", 32, scale=2, sums=2, codes=32)
@_format("q8_k", 256, scale=4, codes=256, sums=32)
def _bytes(xp: Namespace, scale: Array, codes: Array, **_: Array) -> Array:
    return _scaled(xp, codes.view(np.int8), _number(scale, f"f{scale.shape[1]}"))


@_format("q1_0", 128, scale=2, codes=16)
def _q1(xp: Namespace, scale: Array, codes: Array) -> Array:
    return _scaled(xp, 2 * _planes(xp, codes, 1, 1) - 1, _number(scale))


@_format("q2_0", 64, scale=2, codes=16)
@_format("tq2_0", 256, codes=64, scale=2)
def _q2(xp: Namespace, scale: Array, codes: Array) -> Array:
    run = 32 if codes.shape[1] == 64 else 1
    return _scaled(xp, _planes(xp, codes, 2, run) - 1, _number(scale))


@_format("tq1_0", 256, first=32, second=16, third=4, scale=2)
def _ternary(xp: Namespace, first: Array, second: Array, third: Array, scale: Array) -> Array:
    """A byte is a fraction of 256, whose leading digits in base 3 are the codes."""
    parts = []
    for field, digits in ((first, 5), (second, 5), (third, 4)):
        powers = xp.upload(3 ** np.arange(digits, dtype=np.int16)[:, None])
        parts.append((((field[:, None] * powers & 255) * 3 >> 8) - 1).reshape(len(field), -1))
    return _scaled(xp, xp.kernels.copy.concatenate(xp, parts, 1), _number(scale))


@_format("q2_k", 256, groups=16, codes=64, scale=2, offset=2)
def _q2_k(xp: Namespace, groups: Array, codes: Array, scale: Array, offset: Array) -> Array:
    scales, offsets = _number(scale) * (groups & 15), -_number(offset) * (groups >> 4)
    return _scaled(xp, _planes(xp, codes, 2, 32), scales, offsets)


@_format("q3_k", 256, high=32, low=64, groups_low=8, groups_high=4, scale=2)
def _q3_k(
    xp: Namespace, high: Array, low: Array, groups_low: Array, groups_high: Array, scale: Array
) -> Array:
    groups = _planes(xp, groups_low, 4, 8) | _planes(xp, groups_high, 2, 4) << 4
    codes = _planes(xp, low, 2, 32) | _planes(xp, high, 1, 32) << 2
    return _scaled(xp, codes - 4, _number(scale) * (groups - 32))


@_format("q4_k", 256, scale=2, offset=2, groups=12, low=128)
@_format("q5_k", 256, scale=2, offset=2, groups=12, high=32, low=128)
def _q4_k(
    xp: Namespace, scale: Array, offset: Array, groups: Array, low: Array, high: Array | None = None
) -> Array:
    # Eight scales and eight offsets of six bits. The first four of each have a byte apiece, whose
    # top two bits belong to the last four; the rest of those are the nibbles that follow.
    whole = groups[:, :8].reshape(-1, 2, 4).astype(np.int16)
    split = _planes(xp, groups[:, 8:], 4, 4).reshape(-1, 2, 4) | whole >> 6 << 4
    both = xp.kernels.copy.concatenate(xp, [whole & 63, split], 2)
    codes = _planes(xp, low, 4, 32)
    if high is not None:
        codes |= _planes(xp, high, 1, 32) << 4
    return _scaled(xp, codes, _number(scale) * both[:, 0], -_number(offset) * both[:, 1])


@_format("q6_k", 256, low=128, high=64, groups=16, scale=2)
def _q6_k(xp: Namespace, low: Array, high: Array, groups: Array, scale: Array) -> Array:
    codes = _planes(xp, low, 4, 64) | _planes(xp, high, 2, 32) << 4
    return _scaled(xp, codes - 32, _number(scale) * groups.view(np.int8))


@_format("iq4_nl", 32, scale=2, codes=16)
def _iq4_nl(xp: Namespace, scale: Array, codes: Array) -> Array:
    return _scaled(xp, _look_up(xp, _NONLINEAR, _planes(xp, codes, 4, 16)), _number(scale))


@_format("iq4_xs", 256, scale=2, groups_high=2, groups_low=4, codes=128)
def _iq4_xs(
    xp: Namespace, scale: Array, groups_high: Array, groups_low: Array, codes: Array
) -> Array:
    groups = _planes(xp, groups_low, 4, 1) | _planes(xp, groups_high, 2, 1) << 4
    values = _look_up(xp, _NONLINEAR, _planes(xp, codes, 4, 16))
    return _scaled(xp, values, _number(scale) * (groups - 32))


@_format("mxfp4", 32, exponent=1, codes=16)
def _mxfp4(xp: Namespace, exponent: Array, codes: Array) -> Array:
    # The factor of two moves to the codes, so that the highest exponent stays finite.
    scales = _look_up(xp, np.ldexp(1.0, np.arange(256) - 128), exponent)
    return _scaled(xp, _look_up(xp, 2 * _E2M1, _planes(xp, codes, 4, 16)), scales)


@_format("nvfp4", 64, scales=4, codes=32)
def _nvfp4(xp: Namespace, scales: Array, codes: Array) -> Array:
    """The scales are E4M3 with the sign ignored, and with zero in the place of positive NaN."""
    exponent, mantissa = np.divmod(np.arange(256) & 127, 8)
    table = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
    table[127] = 0
    values = _look_up(xp, _E2M1, _planes(xp, codes, 4, 8))
    return _scaled(xp, values, _look_up(xp, table, scales))
