"""Binary operators before opset 7, whose second input lines up with the first at a given axis."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from gpurt.devices import Array, Namespace
from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.errors import InputError
from gpurt.ops import activations, arithmetic
from gpurt.ops.facts import Operand, Rows, any_axis, same_shape
from gpurt.ops.registry import op
from gpurt.ops.rules import widened

_RULES: dict[str, f.Rule] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": arithmetic.divide,
    "Pow": arithmetic.power,
    "Equal": f.equal,
    "Less": operator.lt,
    "Greater": operator.gt,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
}


def _lined_up(
    rule: f.Rule, xp: Namespace, a: Array, b: Array, *, axis: int | None, out_types: Any, **_: Any
) -> Array:
    if b.size == 1:
        b = b.reshape(())
    elif axis is not None:
        if not 0 <= axis <= a.ndim - b.ndim:
            raise InputError(f"shape {list(b.shape)} does not fit {list(a.shape)} at axis {axis}")
        b = b.reshape(b.shape + (1,) * (a.ndim - b.ndim - axis))
    return f.evaluate(xp, _one_way, a, b, of=rule, dtype=out_types[0].dtype)


def _one_way(a: Term, b: Term, of: f.Rule, dtype: Any) -> Term:
    return of(widened(a), widened(b.shaped("within", a))).astype(dtype)


def _rows(a: Operand, b: Operand, *, axis: int | None) -> Rows:
    if a.shape == b.shape:
        return any_axis(a, b)
    first = a.rank - b.rank if axis is None else axis
    return any_axis(a) if b.size == 1 else [a.beside(*range(first, first + b.rank))]


def _slope_rows(x: Operand, slope: Operand) -> Rows:
    return _rows(x, slope, axis=1 if slope.rank == 1 < x.rank else None)


for _name, _rule in _RULES.items():
    op(_name, shape=same_shape, rows=_rows)(partial(_lined_up, _rule))


@op("PRelu", shape=same_shape, rows=_slope_rows)
def parametric_relu(xp: Namespace, x: Array, slope: Array, *, out_types: Any, **_: Any) -> Array:
    """A vector holds one slope for each channel."""
    axis = 1 if slope.ndim == 1 and x.ndim > 1 else None
    return _lined_up(activations.parametric_relu, xp, x, slope, axis=axis, out_types=out_types)
