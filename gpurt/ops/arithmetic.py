"""Arithmetic on one, two or many tensors, and the mathematical functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import ModelError
from gpurt.ops.facts import same_shape
from gpurt.ops.narrow import converted
from gpurt.ops.rules import MAX_INPUTS, RuleOperator, elementwise, widened
from gpurt.symbols import Dim, is_nonnegative, maximum, minimum

_FUNCTIONS = {
    "Abs": "absolute",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Round": "rint",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}


def _function(primitive: str, x: Term, **_: Any) -> Term:
    return f.call(primitive, x)


for _name, _primitive in _FUNCTIONS.items():
    elementwise(_name)(partial(_function, _primitive))


@elementwise("Erf")
def erf(x: Term) -> Term:
    return f.erf(x.astype(np.result_type(x.dtype, np.float32)))


@elementwise("Reciprocal")
def reciprocal(x: Term, **_: Any) -> Term:
    return 1 / x


@elementwise("Sign")
def sign(x: Term) -> Term:
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return f.where(f.equal(x, x), signs, x) if x.is_float else signs


elementwise("Add", since=7, values=operator.add)(operator.add)
elementwise("Sub", since=7, values=operator.sub)(operator.sub)
elementwise("Mul", since=7, values=operator.mul)(operator.mul)


def _whole_quotient(a: Dim, b: Dim) -> Dim | None:
    return a // b if is_nonnegative(a) and isinstance(b, int) and b > 0 else None


@elementwise("Div", since=7, values=_whole_quotient)
def divide(a: Term, b: Term) -> Term:
    return a / b if a.is_float else f.call("integer_divide", a, b)


@elementwise("Mod")
def modulo(a: Term, b: Term, *, fmod: int) -> Term:
    if fmod not in (0, 1):
        raise ModelError(f"fmod is {fmod}, expected 0 or 1")
    if a.is_float:
        return f.call("fmod" if fmod else "remainder", a, b)
    return f.call("integer_fmod" if fmod else "integer_mod", a, b)


@elementwise("Pow", since=7)
def power(base: Term, exponent: Term) -> Term:
    known = exponent.value
    if base.is_float and known is not None and not known.ndim and known in (2, 3):
        return base * base if known == 2 else base * base * base
    if base.is_float:
        common = np.result_type(base.dtype, exponent.dtype)
        return f.call("power", base.astype(common), exponent.astype(common))
    if exponent.is_float:
        # A result one bit short of a whole number must not truncate to the number below.
        y = f.call("power", base.astype(np.float64), exponent.astype(np.float64))
        return f.where(abs(y - f.rint(y)) <= abs(y) * 2**-51, f.rint(y), y)
    # A negative power truncates to 0, except of 1 and -1, for which only its parity counts.
    negative = exponent < 0
    count = f.where(negative, exponent & 1, exponent).astype(np.uint64)
    result = f.call("power", base.astype(np.uint64), count).astype(base.dtype)
    return f.where(negative & f.not_equal(abs(base), 1), 0, result)


@elementwise("Clip")
def clip_by_attributes(x: Term, *, min: float = -np.inf, max: float = np.inf, **_: Any) -> Term:
    return f.clamp(x, min, max)


@elementwise("Clip", since=11, shape=same_shape)
def clip(x: Term, low: Term | None = None, high: Term | None = None, *, dtype: np.dtype) -> Term:
    limits = (ml_dtypes.finfo if x.is_float else ml_dtypes.iinfo)(dtype)
    lowest = low.shaped("scalar", x) if low else limits.min
    return f.clamp(x, lowest, high.shaped("scalar", x) if high else limits.max)


@dataclass(frozen=True)
class _Variadic(RuleOperator):
    """An operator of any number of inputs, of which a formula takes only so many."""

    def is_formula(self, in_types: Any) -> bool:
        return len(in_types) <= MAX_INPUTS

    def __call__(self, xp: Namespace, **keywords: Any) -> Callable[..., Array]:
        if self.is_formula(keywords["in_types"]):
            return super().__call__(xp, **keywords)
        return partial(self._in_batches, xp, keywords["out_types"][0].dtype)

    def _in_batches(self, xp: Namespace, dtype: np.dtype, result: Array, *rest: Array) -> Array:
        rule = total if self.rule is mean else self.rule
        for start in range(0, len(rest), MAX_INPUTS - 1):
            result = f.evaluate(xp, _wide, result, *rest[start : start + MAX_INPUTS - 1], of=rule)
        count = len(rest) + 1 if self.rule is mean else 1
        return f.evaluate(xp, _finished, result, count=count, dtype=dtype)


def _wide(*inputs: Term, of: f.Rule) -> Term:
    return of(*map(widened, inputs))


def _finished(x: Term, count: int, dtype: np.dtype) -> Term:
    return converted(x / count if count > 1 else x, dtype)


@elementwise("Max", kind=_Variadic, values=lambda *items: reduce(maximum, items))
def largest(*inputs: Term, **_: Any) -> Term:
    return reduce(f.maximum, inputs)


@elementwise("Min", kind=_Variadic, values=lambda *items: reduce(minimum, items))
def smallest(*inputs: Term, **_: Any) -> Term:
    return reduce(f.minimum, inputs)


@elementwise("Sum", kind=_Variadic)
def total(*inputs: Term, **_: Any) -> Term:
    return reduce(operator.add, inputs)


@elementwise("Mean", kind=_Variadic)
def mean(*inputs: Term, **_: Any) -> Term:
    return total(*inputs) / len(inputs)
