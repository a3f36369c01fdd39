"""One pass of a formula over arrays of any strides, in the order in which its result lies."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit import kernel
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.machine import lanes_for
from gpurt.devices.cpu.support.emit.values import Pointer, Value, inline
from gpurt.devices.cpu.support.primitives import calls_of
from gpurt.devices.formula import Formula, Shape

# How an array is read along a row. What is the same throughout has no strides at all.
_REPEATED, _UNBROKEN, _STRIDED = range(3)
_COPIES = {size: Formula((np.dtype(f"u{size}"),), (), (), 0) for size in (1, 2, 4, 8)}


def fill(xp: Namespace, formula: Formula, out: Array, inputs: Sequence[Array]) -> None:
    """The inputs broadcast to `out`, which may be one of them. Each formula has its own loops."""
    if out.size:
        arrays = out, *[x if x.flags.aligned else _aligned(x) for x in inputs]
        loop, cycles, lengths, strides = _plan(formula, *[(x.shape, x.strides) for x in arrays])
        kernel.share(xp, loop, lengths[0], cycles, lengths, strides, arrays)


def copy(xp: Namespace, out: Array, x: Array) -> None:
    if out.flags.aligned and (formula := _COPIES.get(x.itemsize)):
        fill(xp, formula, out.view(formula.inputs[0]), [x.view(formula.inputs[0])])
    else:
        tape.run(np.copyto, out, x)


def _aligned(x: Array) -> Array:
    tape.run(np.copyto, moved := tape.empty(x.shape, x.dtype), x)
    return moved


@functools.lru_cache(4096)
def _plan(formula: Formula, *layouts: tuple[Shape, Shape]) -> tuple[kernel.Loop, int, tuple, tuple]:
    dtypes = formula.dtypes[formula.result], *formula.inputs
    lengths, steps = _merged_axes(layouts, dtypes)
    strides = tuple(own if any(own) or not i else () for i, own in enumerate(steps))
    ways = tuple({0: _REPEATED, 1: _UNBROKEN}.get(own[-1], _STRIDED) for own in steps)
    lanes = lanes_for(max(dtype.itemsize for dtype in formula.dtypes), lengths[-1])
    arguments = lengths, strides, tuple(np.empty(0, dtype) for dtype in dtypes)
    loop = kernel.compiled(_pass, *arguments, formula=formula, ways=ways, lanes=lanes)
    cycles = math.prod(lengths[1:]) * (calls_of(formula) + 4 * len(layouts)) // lanes
    return loop, max(cycles, 1), lengths, strides


def _merged_axes(
    layouts: Sequence[tuple[Shape, Shape]], dtypes: Sequence[np.dtype]
) -> tuple[Shape, list[Shape]]:
    """As few axes as can be, outermost first: their lengths, and each array's steps along them."""
    shape, leading = layouts[0]
    for own, _ in layouts:
        if any(n not in (1, length) for n, length in zip(own[::-1], shape[::-1], strict=False)):
            raise ValueError(f"shape {list(own)} does not broadcast to {list(shape)}")
    lengths, steps = list[int](), list[list[int]]()
    for axis in sorted(range(-len(shape), 0), key=lambda axis: -abs(leading[axis])):
        if (length := shape[axis]) == 1:
            continue
        along = [
            strides[axis] // dtype.itemsize if len(own) >= -axis and own[axis] > 1 else 0
            for (own, strides), dtype in zip(layouts, dtypes, strict=True)
        ]
        if steps and steps[-1] == [step * length for step in along]:
            length *= lengths.pop()
            steps.pop()
        lengths.append(length)
        steps.append(along)
    return tuple(lengths or [1]), list(zip(*steps or [[1] + [0] * len(layouts[1:])], strict=True))


def _pass(
    code: Code,
    first: Value,
    end: Value,
    lengths: tuple[Value, ...],
    strides: tuple[tuple[Value, ...], ...],
    arrays: tuple[Pointer, ...],
    *,
    formula: Formula,
    ways: tuple[int, ...],
    lanes: int,
) -> None:
    def moved(places: Sequence[Any], axis: int, index: Value) -> list[Any]:
        return [x + index * own[axis] if own else x for x, own in zip(places, strides, strict=True)]

    def along(places: Sequence[Any], axis: int, start: Any, stop: Value) -> None:
        if axis == len(lengths) - 1:
            row(moved(places, axis, code.full(1, start)), stop - start)
            return
        for index in code.range(start, stop):
            along(moved(places, axis, index), axis + 1, 0, lengths[axis + 1])

    def row(places: list[Any], length: Value) -> None:
        steps = [
            own[-1] if way == _STRIDED else None for own, way in zip(strides, ways, strict=True)
        ]
        for i, way in enumerate(ways):
            if way == _REPEATED and strides[i]:
                places[i] = places[i][0]
        for start, mask in code.vectors(length, lanes):
            out, *sources = (
                x if way == _REPEATED else x + (start if step is None else start * step)
                for x, way, step in zip(places, ways, steps, strict=True)
            )
            pairs = zip(sources, steps[1:], strict=True)
            values = [x if isinstance(x, Value) else x.load(lanes, mask, step) for x, step in pairs]
            out.store(inline(formula, *values).spread(lanes), mask, steps[0])

    along([x if own else x[0] for x, own in zip(arrays, strides, strict=True)], 0, first, end)
