"""Run a formula a primitive at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gpurt.devices import Array
from gpurt.devices.cpu.support.primitives import interpreter
from gpurt.devices.formula import Formula
from gpurt.devices.formula import astype as astype


@functools.lru_cache(1024)
def evaluator(formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
    interpreted = interpreter(formula)
    return lambda xp, *inputs: interpreted(*inputs)
