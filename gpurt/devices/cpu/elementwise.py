"""Run a formula: with numpy until that has cost as much as compiling would, and then as one loop.

The two give the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import primitives, tape
from gpurt.devices.formula import Formula
from gpurt.devices.formula import astype as astype

# Costs, as the number of elements that one call of numpy's could handle in the time.
NUMPY_CALL = 2_000
LOOP_CALL = 16_000
COMPILING = 40_000_000


@functools.lru_cache(1024)
def evaluator(formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
    interpreted = primitives.interpreter(formula)
    if not formula.steps or not all(d.kind in "biuf" and d.isnative for d in formula.dtypes):
        return lambda xp, *inputs: interpreted(*inputs)
    calls, wasted = primitives.calls_of(formula), _account(*[s[:3] for s in formula.steps])

    def run(xp: Namespace, *inputs: Array) -> Array:
        if not tape.recording():
            waste = calls * (NUMPY_CALL + max([x.size for x in inputs], default=0)) - LOOP_CALL
            wasted[0] += max(waste, 0)
            if waste < 0 or wasted[0] < COMPILING:
                return interpreted(*inputs)
        return _stages().run(xp, formula, spare, inputs)

    return run


@functools.lru_cache(1024)
def _account(*steps: tuple) -> list[int]:
    """What a loop would have saved so far. Formulas that differ only in literals share both."""
    return [0]


@functools.cache
def _stages() -> ModuleType:
    from gpurt.devices.cpu.support import stages  # which loads LLVM

    return stages
