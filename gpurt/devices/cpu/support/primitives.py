"""The primitives of a formula in numpy: a ufunc where one does the job, else a function like one.

`out` may be one of the operands, and an operand of rank 0 may be a numpy scalar.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from gpurt.devices import Array
from gpurt.devices.cpu.support.approximations import approximation
from gpurt.devices.formula import DIVISION_BY_ZERO, DIVISIONS, REQUIREMENTS, Formula, Instruction
from gpurt.errors import InputError

_FEW = 1 << 12  # elements, for which Python is quick enough


def interpreter(formula: Formula) -> Callable[..., Array]:
    """The formula as a function of whole arrays, which is not taped."""
    last_reader = {i: number for number, step in formula.numbered_steps() for i in step.operands}
    program = [
        (
            function_of(step),
            _picker(step.operands),
            [i for i in step.operands if last_reader[i] == n],
        )
        for n, step in formula.numbered_steps()
    ]

    def run(*inputs: Array) -> Array:
        values: list[Any] = [*inputs, *formula.literals]
        try:
            for function, pick, dead in program:
                values.append(function(*pick(values)))
                for i in dead:
                    values[i] = None
        except (ValueError, InputError):
            formula.shapes([x.shape for x in inputs])  # this says which step is at fault
            raise
        return values[formula.result]

    return run


def _picker(indices: tuple[int, ...]) -> Callable[[list[Array]], Sequence[Array]]:
    return itemgetter(*indices) if indices[1:] else itemgetter(slice(indices[0], indices[0] + 1))


def calls_of(formula: Formula) -> int:
    """About how many of numpy's simplest calls would take as long."""
    total = 0
    for step in formula.steps:
        inner = approximation(step.primitive, step.dtype)
        total += calls_of(inner) if inner else _SLOW.get(step.primitive, 1)
    return total


def function_of(step: Instruction) -> Callable[..., Array]:
    """What computes the step, when called as `function(*operands)`.

    One that a compiled loop lacks may also be given `out`, after the operands.
    """
    name = step.primitive
    if name in REQUIREMENTS:
        return partial(_require_shape, REQUIREMENTS[name])
    if name in DIVISIONS:
        return partial(_divide_checked, step)
    if name in _TYPED:
        return partial(_TYPED[name], step.dtype)
    if formula := approximation(name, step.dtype):
        return interpreter(formula)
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


def _clamp(x: Array, low: Array, high: Array) -> Array:
    return np.minimum(high, np.maximum(low, x))


def _sigmoid(x: Array, out: Array | None = None) -> Array:
    return np.divide(1, 1 + np.exp(-x), out=out)


def _gelu(x: Array, out: Array | None = None) -> Array:
    return np.multiply(0.5 * x, 1 + _erf(x * 0.5**0.5), out=out)


def _erf(x: Array, out: Array | None = None) -> Array:
    result = np.array(x, order="C")
    if x.size <= _FEW:
        result.flat[:] = list(map(math.erf, result.flat))
    else:
        from gpurt.devices.cpu.support import double_erf  # Numba takes time to load

        double_erf.in_place(result.reshape(-1))
    return _deliver(result, out)


_SLOW = {"clamp": 4, "convert": 3, "maximum": 2, "minimum": 2, "where": 6}
_TYPED: dict[str, Callable[..., Array]] = {"convert": _convert, "reinterpret": _reinterpret}
_OWN: dict[str, Callable[..., Array]] = {
    "clamp": _clamp,
    "erf": _erf,
    "gelu": _gelu,
    "sigmoid": _sigmoid,
}
