"""The primitives of a formula in numpy: a ufunc where one does the job, else a function like one.

`out` may be one of the operands, and an operand of rank 0 may be a numpy scalar.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gpurt.devices import Array
from gpurt.devices.formula import DIVISION_BY_ZERO, DIVISIONS, REQUIREMENTS, Instruction

_FEW = 1024  # elements, for which numpy's scalar code beats the call to a loop


def function_of(step: Instruction) -> Callable[..., Array]:
    """What computes the step, when called as `function(*operands, out=None)`."""
    name = step.primitive
    if name in REQUIREMENTS:
        return partial(_require_shape, REQUIREMENTS[name])
    if name in DIVISIONS:
        return partial(_divide_checked, step)
    if name in _TYPED:
        return partial(_TYPED[name], step.dtype)
    if name in _LOOPS and step.dtype == np.float32:
        return partial(_in_place, name)
    return _OWN.get(name) or getattr(np, name)


def _deliver(result: Array, out: Array | None) -> Array:
    if out is None:
        return result
    np.copyto(out, result, casting="unsafe")
    return out


def _require_shape(requirement: Any, x: Array, other: Array) -> Array:
    return x.reshape(requirement(x.shape, other.shape))


def _reinterpret(dtype: np.dtype, x: Array, out: Array | None = None) -> Array:
    return _deliver(x.view(dtype), out)


def _convert(dtype: np.dtype, x: Array, out: Array | None = None) -> Array:
    if x.size > _FEW and {x.dtype.type, dtype.type} == {np.float16, np.float32}:
        return _convert_half(x, dtype, out)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        x = _truncate(x, dtype)
    return x.astype(dtype) if out is None else _deliver(x, out)


def _truncate(x: Array, target: np.dtype) -> Array:
    """Floats as integers that wrap into `target`. C leaves those out of range undefined."""
    wide = np.dtype(np.int32 if np.can_cast(target, np.int32) else np.int64)
    if np.float64(max(x.max(initial=0), -x.min(initial=0))) < 2.0 ** (8 * wide.itemsize - 1):
        return x.astype(wide)
    if target == np.uint64:
        return np.where(x < 0, _saturate(x, wide).astype(target), _saturate(x, target))
    return _saturate(x, wide)


def _saturate(x: Array, dtype: np.dtype) -> Array:
    x, limits = x.astype(np.float64), np.iinfo(dtype)
    above = x >= float(limits.max + 1)
    inside = np.where(above | np.isnan(x), 0, np.maximum(x, float(limits.min)))
    return np.where(above, dtype.type(limits.max), inside.astype(dtype))


def _where(condition: Array, a: Array, b: Array, out: Array | None = None) -> Array:
    if out is None or out.dtype.kind not in "biuf":
        return _deliver(np.where(condition, a, b), out)
    # numpy branches on every element. Blending the bits is several times faster.
    bits = np.dtype(f"u{out.itemsize}")
    difference = np.bitwise_xor(a.view(bits), b.view(bits), out=np.empty(out.shape, bits))
    np.multiply(difference, condition, out=difference)
    np.bitwise_xor(difference, b.view(bits), out=out.view(bits))
    return out


def _divide_checked(step: Instruction, a: Array, b: Array, out: Array | None = None) -> Array:
    if a.size and np.count_nonzero(b) < b.size:
        raise step.failure(DIVISION_BY_ZERO)
    if step.primitive == "integer_mod":
        return np.remainder(a, b, out=out)
    if step.primitive == "integer_fmod":
        return np.fmod(a, b, out=out)
    if a.dtype.kind == "i":
        a = np.subtract(a, np.fmod(a, b))  # a multiple of b, for which flooring is truncating
    return np.floor_divide(a, b, out=out)


def _extreme(ufunc: np.ufunc, a: Array, b: Array, out: Array | None = None) -> Array:
    if out is not None:  # numpy vectorises these two only for whole arrays
        a, b = (x if x.ndim else np.full(out.shape, x) for x in (a, b))
    return ufunc(a, b, out=out)


def _clamp(x: Array, low: Array, high: Array, out: Array | None = None) -> Array:
    if out is None:  # `clip` is the faster loop, but the slower call
        return np.minimum(high, np.maximum(low, x))
    return x.clip(low, high, out=out)


def _sigmoid(x: Array, out: Array | None = None) -> Array:
    return np.divide(1, 1 + np.exp(-x), out=out)


def _gelu(x: Array, out: Array | None = None) -> Array:
    return np.multiply(0.5 * x, 1 + _in_place("erf_of_doubles", x * 0.5**0.5), out=out)


@cache
def _loop(name: str) -> Callable[..., None]:
    from gpurt.devices.cpu.support import float_loops

    return getattr(float_loops, name)


def _contiguous_result(x: Array, dtype: Any, out: Array | None) -> Array:
    return out if out is not None and out.flags.c_contiguous else np.empty(x.shape, dtype)


def _in_place(name: str, x: Array, out: Array | None = None) -> Array:
    result = _contiguous_result(x, x.dtype, out)
    if result is not x:
        result[...] = x
    _loop(name)(result.ravel())
    return result if result is out else _deliver(result, out)


def _convert_half(x: Array, dtype: np.dtype, out: Array | None) -> Array:
    result, source = _contiguous_result(x, dtype, out), x.ravel()
    source.flags.writeable = False  # so that there is one signature to compile
    if dtype == np.float16:
        _loop("to_half")(source, result.ravel().view(np.int16))
    else:
        _loop("from_half")(source.view(np.int16), result.ravel())
    return result if result is out else _deliver(result, out)


_LOOPS = ("erf", "exp", "expm1", "gelu", "sigmoid", "tanh")  # for float32
_TYPED: dict[str, Callable[..., Array]] = {"convert": _convert, "reinterpret": _reinterpret}
_OWN: dict[str, Callable[..., Array]] = {
    "clamp": _clamp,
    "erf": partial(_in_place, "erf_of_doubles"),
    "gelu": _gelu,
    "maximum": partial(_extreme, np.maximum),
    "minimum": partial(_extreme, np.minimum),
    "sigmoid": _sigmoid,
    "where": _where,
}
