"""Run a formula with numpy: whole if the arrays are small, else in blocks that stay in cache."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, cast

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.primitives import function_of
from gpurt.devices.formula import REQUIREMENTS, Formula, Shape
from gpurt.devices.formula import astype as astype
from gpurt.errors import InputError

SMALL = 1 << 14  # elements; up to here, planning blocks costs more than it saves
BLOCK = 1 << 16  # elements; a few such arrays fit a core's cache, and each call outlasts the GIL
_BLOCKS_PER_TASK = 4  # less work than this does not pay for waking a thread

_Call = tuple[int, Callable[..., Array], tuple[int, ...]]  # the numbers are those of values


@functools.lru_cache(1024)
def evaluator(formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
    program = [(function_of(step), _picker(step.operands)) for step in formula.steps]
    blocked = functools.lru_cache(16)(functools.partial(_Blocked, formula))
    literals, result = formula.literals, formula.result

    def run(xp: Namespace, *inputs: Array) -> Array:
        for x in inputs:
            if x.size > SMALL and program:
                return blocked(*[x.shape for x in inputs])(xp, inputs, spare)
        values = [*inputs, *literals]
        try:
            for function, pick in program:
                values.append(function(*pick(values)))
        except (ValueError, InputError):
            formula.shapes([x.shape for x in inputs])  # this says which step is at fault
            raise
        return values[result]

    return run


def _picker(indices: tuple[int, ...]) -> Callable[[list[Array]], Sequence[Array]]:
    return itemgetter(*indices) if indices[1:] else itemgetter(slice(indices[0], indices[0] + 1))


class _Blocked:
    """A formula's plan for inputs of given shapes."""

    def __init__(self, formula: Formula, *input_shapes: Shape) -> None:
        shapes = formula.shapes(input_shapes)
        self.formula, self.shapes, self.shape = formula, shapes, shapes[formula.result]
        self.size = math.prod(self.shape)
        # What is smaller than the result is computed once, and then broadcast like an input.
        self.early, self.late = list[_Call](), list[_Call]()
        same = list(range(len(shapes)))
        for number, step in formula.numbered_steps():
            operands = tuple(same[i] for i in step.operands)
            if step.primitive in REQUIREMENTS:  # met already
                same[number] = operands[0]
                continue
            is_full = math.prod(shapes[number]) == self.size > 0
            (self.late if is_full else self.early).append((number, function_of(step), operands))
        read = {i for _, _, operands in self.late for i in operands}
        self.sources = sorted(read.difference(number for number, _, _ in self.late))
        self.registers, self.register_dtypes = self._allocate_registers()

    def _allocate_registers(self) -> tuple[dict[int, int], list[np.dtype]]:
        """Give each intermediate value a scratch array, taking over one that has just died."""
        last_reader = {i: number for number, _, operands in self.late for i in operands}
        registers, dtypes, free = dict[int, int](), list[np.dtype](), list[int]()
        for number, _, operands in self.late[:-1]:
            free += [registers[i] for i in {*operands} & {*registers} if last_reader[i] == number]
            dtype = self.formula.dtypes[number]
            if fitting := [register for register in free if dtypes[register] == dtype]:
                registers[number] = fitting[-1]
                free.remove(fitting[-1])
            else:
                registers[number] = len(dtypes)
                dtypes.append(dtype)
        return registers, dtypes

    def __call__(self, xp: Namespace, inputs: Sequence[Array], spare: Sequence[int]) -> Array:
        values = dict(enumerate([*inputs, *self.formula.literals]))
        for number, function, operands in self.early:
            values[number] = function(*[values[i] for i in operands]).reshape(self.shapes[number])
        if not self.late:
            return values[self.formula.result]

        result = self._result_array([values[i] for i in self.sources], [inputs[i] for i in spare])
        axes = sorted(range(result.ndim), key=lambda axis: -result.strides[axis])
        target = result.transpose(axes)
        sources = {i: _aligned(values[i], axes) for i in self.sources}
        blocks = _blocks(target.shape)
        count = max(1, min(self.size // (BLOCK * _BLOCKS_PER_TASK), 4 * xp.threads))

        def task(index: int) -> None:
            share = blocks[len(blocks) * index // count : len(blocks) * (index + 1) // count]
            self._run_blocks(sources, target, share)

        xp.parallel(task, count)
        return result

    def _result_array(self, sources: list[Array], spare: list[Array]) -> Array:
        dtype = self.formula.dtypes[self.formula.result]
        for x in spare:
            if x.shape == self.shape and x.dtype == dtype and x.flags.writeable and all(x.strides):
                return x
        for x in sources:
            if x.shape == self.shape and all(x.strides):
                return np.empty_like(x, dtype)  # in the input's order: transposing is slow
        return np.empty(self.shape, dtype)

    def _run_blocks(
        self, sources: dict[int, Array], target: Array, blocks: list[tuple[slice, ...]]
    ) -> None:
        memory = [np.empty(min(BLOCK, self.size), dtype) for dtype in self.register_dtypes]
        for block in blocks:
            out = cast(Any, target)[(*block, ...)]
            scratch = [array[: out.size].reshape(out.shape) for array in memory]
            values = {i: _part(x, block) for i, x in sources.items()}
            for number, function, operands in self.late:
                into = scratch[self.registers[number]] if number in self.registers else out
                values[number] = function(*[values[i] for i in operands], out=into)


def _aligned(x: Array, axes: list[int]) -> Array:
    """`x` with the result's rank and order of axes, or with rank 0 if it has one element."""
    if x.size == 1:
        return x.reshape(())
    return x.reshape((1,) * (len(axes) - x.ndim) + x.shape).transpose(axes)


def _part(x: Array, block: tuple[slice, ...]) -> Array:
    if not x.ndim:
        return x
    return x[tuple([slice(None) if n == 1 else s for s, n in zip(block, x.shape, strict=False)])]


@functools.lru_cache(64)
def _blocks(shape: Shape) -> list[tuple[slice, ...]]:
    """Slices of the leading axes that cut `shape` into even pieces of at most BLOCK elements."""
    if math.prod(shape) <= BLOCK:
        return [()]
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= BLOCK)
    pieces = -(-shape[axis] // (BLOCK // math.prod(shape[axis + 1 :])))
    edges = [shape[axis] * i // pieces for i in range(pieces + 1)]
    cuts = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    outer = [[slice(i, i + 1) for i in range(length)] for length in shape[:axis]]
    return list(itertools.product(*outer, cuts))
