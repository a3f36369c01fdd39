"""The softmax of contiguous float32 rows."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.approximations import exp
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.kernel import launch
from gpurt.devices.cpu.support.emit.machine import lanes_for
from gpurt.devices.cpu.support.emit.scores import larger
from gpurt.devices.cpu.support.emit.values import Pointer, Value, evaluate, where

_VANISHING = -104  # below this the exponential is 0, which is slow to reach by underflow


def fill(xp: Namespace, x: Array, y: Array) -> None:
    rows, length = x.shape[:2]
    launch(xp, _rows, rows, 60 + 2 * length, x, length, y, lanes=lanes_for(4, length))


def _rows(
    code: Code, first: Value, end: Value, x: Pointer, length: Value, y: Pointer, *, lanes: int
) -> None:
    for row in code.range(first, end):
        source, target = x + row * length, y + row * length
        top, total = code.variable(lanes, -np.inf, np.float32), code.variable(lanes, 0, np.float64)
        for i, mask in code.vectors(length, lanes):
            scores = (source + i).load(lanes, mask)
            top.value = larger(where(mask, scores, -np.inf) if mask else scores, top.value)
        most = top.value.fold(larger)
        for i, mask in code.vectors(length, lanes):
            scores = (source + i).load(lanes, mask) - most
            nothing = (scores < _VANISHING) | ~mask if mask else scores < _VANISHING
            weights = where(nothing, 0, evaluate(exp, where(nothing, 0, scores)))
            (target + i).store(weights, mask)
            total.value += weights.astype(np.float64)
        divisor = total.value.fold(Value.__add__).astype(np.float32)
        for i, mask in code.vectors(length, lanes):
            (target + i).store((target + i).load(lanes, mask) / divisor, mask)
    code.contract()
