"""Elementwise arithmetic, comparisons, logic and conversions."""

from __future__ import annotations

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value

_FUSING = {"ADD": "Add", "DIV": "Div", "MUL": "Mul", "SUB": "Sub"}
_BINARY = {
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "POW": "Pow",
}
_LOGICAL = {"LOGICAL_AND": "And", "LOGICAL_OR": "Or"}


def _require_operands(x: Value, y: Value) -> None:
    rules.require_numbers(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape)


@builds("CEIL COS EXP FLOOR LOG ROUND SIN SQRT", "input")
def _unary_real(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.map(op.name.title(), x)


@builds("ABS NEG SIGN", "input")
def _unary(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_numbers(input=x)
    return g.map(op.name.title(), x)


@builds(" ".join(_FUSING), "x y", fused=True)
@builds(" ".join(_BINARY), "x y")
def _binary(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    _require_operands(x, y)
    return g.map((_FUSING | _BINARY)[op.name], x, y)


@builds("EQUAL NOT_EQUAL", "x y")
def _equal(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    rules.require_one_type(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape)
    equal = g.map("Equal", x, y)
    return equal if op.name == "EQUAL" else g.map("Not", equal)


@builds(" ".join(_LOGICAL), "x y")
def _logical(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    rules.require_bool(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape)
    return g.map(_LOGICAL[op.name], x, y)


@builds("LOGICAL_NOT", "x")
def _not(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_bool(x=x)
    return g.map("Not", x)


@builds("RSQRT", "input")
def _rsqrt(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.map("Reciprocal", g.map("Sqrt", x))


@builds("SQUARE", "input")
def _square(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_numbers(input=x)
    return g.map("Mul", x, x)


@builds("SQUARED_DIFFERENCE", "x y")
def _squared_difference(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    _require_operands(x, y)
    return _square(g, op, g.map("Sub", x, y))


@builds("FLOOR_DIV", "x y")
def _floor_div(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    _require_operands(x, y)
    quotient = g.map("Div", x, y)
    if x.dtype.kind == "f":
        return g.map("Floor", quotient)
    # Integer Div rounds towards zero. That is down just where it leaves the remainder of Mod.
    remainder = g.map("Sub", x, g.map("Mul", quotient, y))
    went_down = g.map("Equal", remainder, g.map("Mod", x, y))
    return g.map("Where", went_down, quotient, g.map("Sub", quotient, 1))


@builds("FLOOR_MOD", "x y")
def _floor_mod(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    _require_operands(x, y)
    if x.dtype.kind != "f":
        return g.map("Mod", x, y)
    remainder = g.map("Mod", x, y, fmod=1)
    opposed = g.map("Less", g.map("Mul", remainder, g.map("Sign", y)), 0)
    return g.map("Where", opposed, g.map("Add", remainder, y), remainder)


@builds("ADD_N", "terms...")
def _add_n(g: Emitter, op: Operator, first: Value, *terms: Value) -> Value:
    rules.require_numbers(first=first)
    total = first
    for term in terms:
        rules.require_numbers(first=first, term=term)
        rules.require_shape(first.shape, term=term)
        total = g.map("Add", total, term)
    return total


@builds("SELECT SELECT_V2", "condition x y", numbers=Numbers.MOVED)
def _select(g: Emitter, op: Operator, condition: Value, x: Value, y: Value) -> Value:
    rules.require_bool(condition=condition)
    rules.require_one_type(x=x, y=y)
    if op.name == "SELECT" and condition.rank == 1 < x.rank:  # it chooses whole rows
        condition = g.op("Unsqueeze", condition, list(range(1, x.rank)))
    rules.require_broadcast(condition.shape, x.shape, y.shape)
    return g.map("Where", condition, x, y)


@builds("CAST", "input", numbers=Numbers.RAW)
def _cast(g: Emitter, op: Operator, x: Value) -> Value:
    return g.cast(x, op.outputs[0].dtype)


@builds("DEQUANTIZE", "input")
def _dequantize(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.cast(x, op.outputs[0].dtype)


@builds("QUANTIZE", "input")
def _quantize(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    rules.require(op.outputs[0].quantisation, "its output must have a scale")
    return x  # every operator's result is quantised as its output says


@builds("DENSIFY", "input", numbers=Numbers.RAW)
def _densify(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_constant(input=x)
    return x  # every constant is read dense
