"""Cut a formula into passes over memory: one, unless something stands in the way.

A primitive that is not emitted is a pass of its own, in numpy. And what is smaller than its reader
is computed beforehand, once, and then broadcast like an input.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.devices import Array, Namespace, orders
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.approximations import approximation
from gpurt.devices.cpu.support.emit import formula_loop, instructions
from gpurt.devices.cpu.support.primitives import function_of
from gpurt.devices.formula import REQUIREMENTS, Formula, Instruction, Shape

_TASK = 1 << 16  # elements; numpy's functions take too little time on fewer to share them


class Stage(NamedTuple):
    number: int  # of the value that it makes
    shape: Shape
    reads: tuple[int, ...]
    spare: tuple[int, ...]  # those that it may overwrite
    work: Formula | Callable[..., Array]


def run(xp: Namespace, formula: Formula, spare: tuple[int, ...], inputs: Sequence[Array]) -> Array:
    values = dict(enumerate([*map(np.asarray, inputs), *formula.literals]))
    for number, shape, reads, dead, work in _stages(formula, spare, *[x.shape for x in inputs]):
        operands = [values[i] for i in reads]
        writable = (values[i] for i in dead if values[i].flags.writeable and all(values[i].strides))
        if (out := next(writable, None)) is None:
            full = (x for x in operands if x.shape == shape and not orders.repeats(x))
            out = layouts.empty_like(next(full, None), shape, formula.dtypes[number])
        if isinstance(work, Formula):
            formula_loop.fill(xp, work, out, operands)
        elif xp.threads > 1 and out.size >= 2 * _TASK:
            tape.run(_in_parallel, xp, work, *operands, out)
        else:
            tape.run(work, *operands, out)
        values[number] = out
    return values[formula.result]


def _in_parallel(xp: Namespace, function: Callable[..., Array], *arrays: Array) -> None:
    out, axis = arrays[-1], next(i for i in orders.order_of(arrays[-1]) if arrays[-1].shape[i] > 1)
    count = min(out.size // _TASK, out.shape[axis], 4 * xp.threads)
    whole = [np.broadcast_to(x, out.shape) for x in arrays[:-1]]
    parts = [np.array_split(x, count, axis) for x in (*whole, out)]
    xp.parallel(lambda i: function(*[part[i] for part in parts]), count)


@functools.lru_cache(4096)
def _stages(formula: Formula, spare: tuple[int, ...], *input_shapes: Shape) -> list[Stage]:
    shapes, steps = formula.shapes(input_shapes), dict(formula.numbered_steps())
    sizes = [math.prod(shape) for shape in shapes]
    foreign = {number for number, step in steps.items() if not _is_emitted(step, formula.dtypes)}
    stored = {formula.result, *foreign}
    for number, step in steps.items():
        stored.update(i for i in _needs(step) if number in foreign or 1 < sizes[i] < sizes[number])
    for x in formula.literals:
        tape.fixed(x)

    stages, read_later = list[Stage](), set[int]()
    for number in sorted(stored & {*steps}, reverse=True):
        work: Formula | Callable[..., Array]
        if number in foreign:
            reads, work = steps[number].operands, function_of(steps[number])
        else:
            reads, work = _part(formula, number, frozenset(stored))
        own = (i for i in reads if (i in steps or i in spare) and i not in read_later)
        alike = shapes[number], formula.dtypes[number]
        dead = tuple(i for i in own if (shapes[i], formula.dtypes[i]) == alike)
        stages.append(Stage(number, shapes[number], reads, dead, work))
        read_later.update(reads)
    return stages[::-1]


def _is_emitted(step: Instruction, dtypes: Sequence[np.dtype]) -> bool:
    if step.primitive in REQUIREMENTS or approximation(step.primitive, step.dtype):
        return True
    return instructions.exists(step.primitive, dtypes[step.operands[-1]], step.dtype)


def _needs(step: Instruction) -> tuple[int, ...]:
    return step.operands[:1] if step.primitive in REQUIREMENTS else step.operands


@functools.lru_cache(1024)
def _part(formula: Formula, result: int, stored: frozenset[int]) -> tuple[tuple[int, ...], Formula]:
    """What one value is made from, and how. Literals become inputs, so that loops can be shared."""
    steps, needed, inside = dict(formula.numbered_steps()), {result}, list[int]()
    for number in reversed(steps):
        if number == result or (number in needed and number not in stored):
            inside.insert(0, number)
            needed.update(_needs(steps[number]))
    reads = tuple(sorted(needed.difference(inside)))
    place = {number: i for i, number in enumerate([*reads, *inside])}
    moved = (
        Instruction(step.primitive, tuple(place[i] for i in _needs(step)), step.dtype)
        for step in map(steps.__getitem__, inside)
    )
    return reads, _shared(tuple(formula.dtypes[i] for i in reads), tuple(moved))


@functools.cache
def _shared(inputs: tuple[np.dtype, ...], steps: tuple[Instruction, ...]) -> Formula:
    return Formula(inputs, (), steps, len(inputs) + len(steps) - 1)
