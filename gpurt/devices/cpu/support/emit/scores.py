"""What attention's loops do between their products: `ScoreMod`, and a running softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpurt.devices.attention import Blank
from gpurt.devices.cpu.support.approximations import exp_of_negative
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import (
    Pointer,
    Value,
    call,
    equal,
    evaluate,
    maximum,
    minimum,
    not_equal,
    where,
)

KEYS = 64  # in a block, whose scores stay in the first-level cache
FAR = 1 << 40  # as good as no limit, and safe to add to a position

Strided = tuple[Any, tuple[Any, ...]]  # an array of four axes, and its strides


class Rules(NamedTuple):
    """A `ScoreMod`, and the lengths of the axes. Numbers to Python, and values to a loop."""

    heads: Any
    group: Any  # query heads for each head of keys
    queries: Any
    keys: Any
    scale: Any
    softcap: Any  # or None
    choice: Strided | None
    keep_if: Any
    fill: Any
    bias: Strided | None
    offset: Any
    left: Any
    right: Any
    lengths: Any  # or None
    blank: Any


def at(x: Strided, *indices: Any) -> Pointer:
    place, strides = x
    for index, stride in zip(indices, strides, strict=False):
        place += index * stride if stride else 0
    return place


def visible(rules: Rules, sample: Value, first: Value, last: Value) -> tuple[Value, Value, Value]:
    """The position of query `first`, and the range of keys that any query up to `last` sees."""
    offset, end = rules.offset, rules.keys
    if rules.lengths:
        length = maximum(minimum(rules.lengths[sample].astype(np.int64), FAR), -FAR)
        offset, end = offset + length, minimum(end, length)
    start = maximum(first + offset - rules.left, 0)
    return first + offset, start, minimum(last + offset + rules.right + 1, end)


def modified(rules: Rules, products: Value, read: Callable[[Strided], Value]) -> Value:
    """`read` gives the elements of a mask that go with the products."""
    scores = products * rules.scale.astype(np.float32)
    if rules.softcap:
        cap = rules.softcap.astype(np.float32)
        scores = call("tanh", scores / cap) * cap
    if rules.choice:
        kept = equal(read(rules.choice), rules.keep_if.astype(bool))
        scores = where(kept, scores, rules.fill.astype(np.float32))
    return scores + read(rules.bias) if rules.bias else scores


def larger(x: Value, y: Value) -> Value:
    """A NaN may be dropped here. It spreads through the sum."""
    return where(x > y, x, y)


class RunningSoftmax:
    """The greatest score so far, and the sum of the weights, which are relative to that score."""

    def __init__(self, code: Code, lanes: int, partial_sums: int) -> None:
        self._top = code.variable(lanes, -np.inf, np.float32)
        self._total = code.variable(partial_sums, 0, np.float32)

    def advance(self, top: Value) -> Value:
        """Start on a block with this greatest score. Earlier sums must be scaled by the result."""
        earlier = self._top.value
        self._top.value = top = larger(top, earlier)
        self._shift = where(equal(top, -np.inf), 0, top)  # so that a masked row sums to 0
        fade = evaluate(exp_of_negative, earlier - self._shift)
        self._total.value *= fade
        return fade

    def weigh(self, scores: Value) -> Value:
        weights = evaluate(exp_of_negative, scores - self._shift)
        self._total.value += weights
        return weights

    def divider(self, rules: Rules) -> Callable[[Value], Value]:
        """From the weighted sums of values to the results."""
        total = self._total.value
        total = total if total.lanes == self._top.value.lanes else total.fold(Value.__add__)
        masked = equal(total, 0) & not_equal(rules.blank, Blank.NONE.value)
        zeros = masked | (not_equal(total, total) & equal(rules.blank, Blank.ANY.value))
        factor = 1 / total
        return lambda sums: where(zeros, 0, sums * factor)
