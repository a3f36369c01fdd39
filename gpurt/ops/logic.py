"""Comparisons, selection, and operations on truth values and bits."""

from __future__ import annotations

import numpy as np

from gpurt.backends import formula as f
from gpurt.backends.formula import Term
from gpurt.errors import ModelError
from gpurt.ops.rules import elementwise

elementwise("Equal", since=7)(f.equal)
elementwise("Less", since=7)(Term.__lt__)
elementwise("LessOrEqual")(Term.__le__)
elementwise("Greater", since=7)(Term.__gt__)
elementwise("GreaterOrEqual")(Term.__ge__)
elementwise("Where")(f.where)

elementwise("Not")(Term.__invert__)
elementwise("And", since=7)(Term.__and__)
elementwise("Or", since=7)(Term.__or__)
elementwise("Xor", since=7)(Term.__xor__)
elementwise("BitwiseNot")(Term.__invert__)
elementwise("BitwiseAnd")(Term.__and__)
elementwise("BitwiseOr")(Term.__or__)
elementwise("BitwiseXor")(Term.__xor__)


@elementwise("BitShift")
def bit_shift(x: Term, count: Term, *, direction: str) -> Term:
    if direction not in ("LEFT", "RIGHT"):
        raise ModelError(f"direction is '{direction}', expected 'LEFT' or 'RIGHT'")
    return f.call("left_shift" if direction == "LEFT" else "right_shift", x, count)


@elementwise("IsNaN")
def is_nan(x: Term) -> Term:
    return f.not_equal(x, x)


@elementwise("IsInf")
def is_inf(x: Term, *, detect_negative: int, detect_positive: int) -> Term:
    if detect_negative and detect_positive:
        return f.equal(abs(x), np.inf)
    return f.equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)
