"""Comparisons, selection, and operations on truth values and bits."""

from __future__ import annotations

import operator

import numpy as np

from gpurt.devices import formula as f
from gpurt.devices.formula import Term
from gpurt.ops.axes import check_choice
from gpurt.ops.rules import elementwise
from gpurt.symbols import Dim, Expr, is_nonnegative


def _equal(a: Dim, b: Dim) -> bool | None:
    differ = is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1)
    return True if a == b else False if differ else None


def _chosen(condition: Dim, a: Dim, b: Dim) -> Dim | None:
    return None if isinstance(condition, Expr) else a if condition else b


elementwise("Equal", since=7, values=_equal)(f.equal)
elementwise("Less", since=7)(operator.lt)
elementwise("LessOrEqual")(operator.le)
elementwise("Greater", since=7)(operator.gt)
elementwise("GreaterOrEqual")(operator.ge)
elementwise("Where", moves=[1, 2], values=_chosen)(f.where)

elementwise("Not")(operator.invert)
elementwise("And", since=7)(operator.and_)
elementwise("Or", since=7)(operator.or_)
elementwise("Xor", since=7)(operator.xor)
elementwise("BitwiseNot")(operator.invert)
elementwise("BitwiseAnd")(operator.and_)
elementwise("BitwiseOr")(operator.or_)
elementwise("BitwiseXor")(operator.xor)


@elementwise("BitShift")
def bit_shift(x: Term, count: Term, *, direction: str) -> Term:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return f.call("left_shift" if direction == "LEFT" else "right_shift", x, count)


@elementwise("IsNaN")
def is_nan(x: Term) -> Term:
    return f.not_equal(x, x)


@elementwise("IsInf")
def is_inf(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    if detect_negative and detect_positive:
        return f.equal(abs(x), np.inf)
    return f.equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)
