"""The loops, branches and variables of a function that is being written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpurt.devices.cpu.support.emit.instructions import type_of
from gpurt.devices.cpu.support.emit.values import INDEX, Pointer, Value, constant, minimum


class Variable:
    """A value that a loop or a branch changes. LLVM keeps it in a register."""

    def __init__(self, code: Code, first: Value) -> None:
        self._builder, self._dtype = code.builder, first.dtype
        self._place = code.reserve(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._place), self._dtype)

    @value.setter
    def value(self, x: Value) -> None:
        self._builder.store(x.raw, self._place)


class Code:
    """A `for` over one of these loops runs once in Python, and writes the loop's body."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def full(self, lanes: int, value: Any, dtype: Any = INDEX) -> Value:
        x = value if isinstance(value, Value) else constant(self.builder, value, dtype)
        return x.spread(lanes)

    def variable(self, lanes: int, value: Any, dtype: Any = INDEX) -> Variable:
        return Variable(self, self.full(lanes, value, dtype))

    def arange(self, lanes: int, dtype: Any = INDEX) -> Value:
        return constant(self.builder, range(lanes) if lanes > 1 else 0, dtype)

    def reserve(self, type_: Any, count: int | None = None) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(type_, count)

    def scratch(self, size: int, dtype: Any) -> Pointer:
        """A small array on the stack, which starts on a cache line."""
        place = self.reserve(type_of(np.dtype(dtype)), size)
        place.align = 64
        return Pointer(self.builder, place, np.dtype(dtype))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    def range(self, start: Value | int, stop: Value | int, step: Any = 1) -> Iterator[Value]:
        builder, counter = self.builder, self.variable(1, start)
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        index = counter.value
        builder.cbranch((index < stop).raw, body, after)
        builder.position_at_end(body)
        yield index
        counter.value = index + step
        builder.branch(head)
        builder.position_at_end(after)

    def vectors(self, length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """Where each vector of a row starts, and a mask if it is cut short. This yields twice."""
        whole = length & -lanes
        for start in self.range(0, whole, lanes):
            yield start, None
        with self.when(whole < length):
            yield whole, self.first_lanes(length - whole, lanes)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        return self.arange(lanes, np.int32) < minimum(count, lanes).astype(np.int32)

    def contract(self) -> None:
        """Let the products that have been written so far go into their sums unrounded."""
        for block in self.builder.function.blocks:
            for instruction in block.instructions:
                if instruction.opname in ("fadd", "fsub", "fmul"):
                    instruction.flags = ["contract"]
