"""Elementwise arithmetic, comparisons, logic and conversions."""

from __future__ import annotations

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value

_UNARY_REAL = {
    "CEIL": "Ceil",
    "COS": "Cos",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "LOG": "Log",
    "ROUND": "Round",
    "SIN": "Sin",
    "SQRT": "Sqrt",
}
_UNARY = {"ABS": "Abs", "NEG": "Neg", "SIGN": "Sign"}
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
_STANDARD = _UNARY_REAL | _UNARY | _FUSING | _BINARY | _LOGICAL
_STANDARD |= {"EQUAL": "Equal", "LOGICAL_NOT": "Not"}


def _validate_real(op: Operator, x: Value) -> None:
    rules.require_real(input=x)


def _validate_unary(op: Operator, x: Value) -> None:
    rules.require_numbers(input=x)


def _validate_binary(op: Operator, x: Value, y: Value) -> None:
    rules.require_numbers(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape)


def _validate_equality(op: Operator, x: Value, y: Value) -> None:
    rules.require_one_type(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape)


def _validate_logical(op: Operator, x: Value, y: Value | None = None) -> None:
    rules.require_bool(x=x, y=y)
    rules.require_broadcast(x.shape, y.shape if y else ())


@builds(" ".join(_UNARY_REAL), "input", _validate_real)
@builds(" ".join(_UNARY), "input", _validate_unary)
@builds(" ".join(_FUSING), "x y", _validate_binary, fused=True)
@builds(" ".join(_BINARY), "x y", _validate_binary)
@builds("EQUAL", "x y", _validate_equality)
@builds(" ".join(_LOGICAL), "x y", _validate_logical)
@builds("LOGICAL_NOT", "x", _validate_logical)
def _standard(g: Emitter, op: Operator, *inputs: Value) -> Value:
    return g.map(_STANDARD[op.name], *inputs)


@builds("NOT_EQUAL", "x y", _validate_equality)
def _not_equal(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    return g.map("Not", g.map("Equal", x, y))


@builds("RSQRT", "input", _validate_real)
def _rsqrt(g: Emitter, op: Operator, x: Value) -> Value:
    return g.map("Reciprocal", g.map("Sqrt", x))


@builds("SQUARE", "input", _validate_unary)
def _square(g: Emitter, op: Operator, x: Value) -> Value:
    return g.map("Mul", x, x)


@builds("SQUARED_DIFFERENCE", "x y", _validate_binary)
def _squared_difference(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    return _square(g, op, g.map("Sub", x, y))


@builds("FLOOR_DIV", "x y", _validate_binary)
def _floor_div(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    quotient = g.map("Div", x, y)
    if x.dtype.kind == "f":
        return g.map("Floor", quotient)
    # Integer Div rounds towards zero. That is down just where it leaves the remainder of Mod.
    remainder = g.map("Sub", x, g.map("Mul", quotient, y))
    went_down = g.map("Equal", remainder, g.map("Mod", x, y))
    return g.map("Where", went_down, quotient, g.map("Sub", quotient, 1))


@builds("FLOOR_MOD", "x y", _validate_binary)
def _floor_mod(g: Emitter, op: Operator, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return g.map("Mod", x, y)
    remainder = g.map("Mod", x, y, fmod=1)
    opposed = g.map("Less", g.map("Mul", remainder, g.map("Sign", y)), 0)
    return g.map("Where", opposed, g.map("Add", remainder, y), remainder)


def _validate_add_n(op: Operator, *terms: Value) -> None:
    for term in terms:
        rules.require_numbers(first=terms[0], term=term)
        rules.require_shape(terms[0].shape, term=term)


@builds("ADD_N", "terms...", _validate_add_n)
def _add_n(g: Emitter, op: Operator, total: Value, *terms: Value) -> Value:
    for term in terms:
        total = g.map("Add", total, term)
    return total


def _validate_select(op: Operator, condition: Value, x: Value, y: Value) -> None:
    rules.require_bool(condition=condition)
    rules.require_one_type(x=x, y=y)
    chooses_rows = op.name == "SELECT" and condition.rank == 1
    shape = (*condition.shape, *(1,) * (x.rank - 1)) if chooses_rows else condition.shape
    rules.require_broadcast(shape, x.shape, y.shape)


@builds("SELECT SELECT_V2", "condition x y", _validate_select, numbers=Numbers.MOVED)
def _select(g: Emitter, op: Operator, condition: Value, x: Value, y: Value) -> Value:
    if op.name == "SELECT" and condition.rank == 1 < x.rank:
        condition = g.op("Unsqueeze", condition, list(range(1, x.rank)))
    return g.map("Where", condition, x, y)


@builds("CAST", "input", rules.no_rules, numbers=Numbers.RAW)
@builds("DEQUANTIZE", "input", _validate_real)
def _cast(g: Emitter, op: Operator, x: Value) -> Value:
    return g.cast(x, op.outputs[0].dtype)


def _validate_quantize(op: Operator, x: Value) -> None:
    rules.require_real(input=x)
    rules.require(op.outputs[0].quantisation, "its output must have a scale")


def _validate_densify(op: Operator, x: Value) -> None:
    rules.require_constant(input=x)


@builds("QUANTIZE", "input", _validate_quantize)
@builds("DENSIFY", "input", _validate_densify, numbers=Numbers.RAW)
def _unchanged(g: Emitter, op: Operator, x: Value) -> Value:
    """Every operator's result is quantised as its output says, and every constant is read dense."""
    return x
