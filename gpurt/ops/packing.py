"""Pack and Unpack: small codes laid end to end in words, lowest bit first."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import axis_of, resized
from gpurt.ops.facts import Operand, beside_axis
from gpurt.ops.registry import op
from gpurt.types import Shape


def _packed_shape(x: Operand, *, axis: int, output_type: int, attributes: Any) -> Shape:
    places, _, width = _code(*map(attributes.get, ("bits", "radix", "group_size")))
    axis, word = axis_of(axis, x.rank), dtypes.bits(dtypes.from_onnx(output_type))
    groups = -(-x.shape[axis] // len(places))
    return resized(x.shape, axis, -(-groups * width // word))


def _unpacked_shape(x: Operand, count: Operand, *, axis: int) -> Shape:
    return resized(x.shape, axis_of(axis, x.rank), *count.values[:1])


@op("Pack", shape=_packed_shape, rows=beside_axis)
def pack(
    xp: Namespace, x: Array, *, axis: int, bits: int, radix: int, group_size: int, output_type: int
) -> Array:
    places, _, width = _code(bits, radix, group_size)
    word = dtypes.from_onnx(output_type)
    x = xp.moveaxis(x, axis, -1)
    count = -(-x.shape[-1] // len(places))
    groups = xp.zeros((*x.shape[:-1], count), np.uint64)
    for i, place in enumerate(places):
        digits = x[..., i :: len(places)]
        groups[..., : digits.shape[-1]] += digits.astype(np.uint64) * place
    words = _recut(xp, groups, width, 8 * word.itemsize, -(-count * width // (8 * word.itemsize)))
    return xp.moveaxis(words.astype(word), -1, axis)


@op("Unpack", host=[1], shape=_unpacked_shape, rows=beside_axis)
def unpack(
    xp: Namespace, x: Array, count: np.ndarray, *, axis: int, bits: int, radix: int, group_size: int
) -> Array:
    places, radix, width = _code(bits, radix, group_size)
    x, length = xp.moveaxis(x, axis, -1), count.item()
    groups = -(-length // len(places))
    if length < 0 or -(-groups * width // (8 * x.itemsize)) != x.shape[-1]:
        raise InputError(f"{x.shape[-1]} words of {8 * x.itemsize} bits do not hold {length} codes")
    values = _recut(xp, x, 8 * x.itemsize, width, groups)
    digits = (values[..., None] // xp.upload(places) % np.uint64(radix)).astype(np.uint8)
    codes = digits.reshape(*x.shape[:-1], groups * len(places))[..., :length]
    return xp.moveaxis(codes, -1, axis)


def _code(bits: int | None, radix: int | None, size: int | None) -> tuple[np.ndarray, int, int]:
    """The place value of each digit in a group, the radix, and the bits that a group takes."""
    if bits and radix is None and size is None and 1 <= bits <= 8:
        return np.ones(1, np.uint64), 2**bits, bits
    if bits is None and radix and size and 2 <= radix <= 256 and 0 < size < 63:
        places = [radix**i for i in range(size + 1)]
        if places[-1] < 2**63:
            return np.array(places[:-1], np.uint64), radix, (places[-1] - 1).bit_length()
    raise ModelError("expected either 1 to 8 bits, or a radix and a group_size that fit an int64")


def _recut(xp: Namespace, units: Array, old_width: int, new_width: int, count: int) -> Array:
    """Read the last axis as a stream of bits, and cut it into `count` units of another width."""
    result = xp.zeros((*units.shape[:-1], count), np.uint64)
    starts, available = np.arange(count) * new_width, units.shape[-1]
    for overlap in range(new_width // old_width + 2 if result.size else 0):
        source = starts // old_width + overlap
        shift = np.where(source < available, source * old_width - starts, 64)
        taken = units.take(xp.upload(np.minimum(source, available - 1)), -1)
        result = f.evaluate(xp, _with_bits, result, taken, xp.upload(shift), width=new_width)
    return result


def _with_bits(result: Term, unit: Term, shift: Term, width: int) -> Term:
    """A negative count shifts everything out, so only the shift in the right direction counts."""
    unit, shift = unit.astype(np.uint64), shift.astype(np.uint64)
    moved = f.call("left_shift", unit, shift) | f.call("right_shift", unit, -shift)
    return result | (moved & (2**width - 1))
