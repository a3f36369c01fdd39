"""Run a formula as one generated kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array
from gpurt.devices.cuda.support import sources
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_bits, c_type, compile_kernel
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.formula import DIVISION_BY_ZERO, DIVISIONS, REQUIREMENTS, Formula, Shape
from gpurt.devices.formula import astype as astype

_WIDTH = 4  # elements to a thread, where the layout allows
_MIN_VECTORISED = 1 << 14  # elements; fewer are better spread over more threads
_ERROR_FLAG = np.dtype([("status", np.uint64), ("code", np.int64)])

Strides = tuple[int, ...]


@functools.lru_cache(1024)
def evaluator(formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
    if formula.result < len(formula.inputs):
        return lambda _, *inputs: inputs[formula.result]
    return _Launcher(formula, spare)


class _Launcher:
    def __init__(self, formula: Formula, spare: tuple[int, ...]) -> None:
        self._formula, self._spare = formula, spare
        self._dtype = formula.dtypes[formula.result]
        self._source = _source_of(formula)
        self._types = ", ".join(map(_c_name, [self._dtype, *formula.inputs]))
        self._layout = functools.lru_cache(16)(self._plan_layout)

        # Literals are members, not text, so that formulas which differ only in them share a kernel.
        fields = [("error", _ERROR_FLAG)]
        fields += [(f"c{i}", x.dtype) for i, x in enumerate(formula.literals)]
        members = ((0, 0), *(x.reshape(()) for x in formula.literals))
        self._function = np.array([members], np.dtype(fields, align=True))
        divisions = [step for step in formula.steps if step.primitive in DIVISIONS]
        self._failure = str(divisions[0].failure(DIVISION_BY_ZERO)) if divisions else None

    def __call__(self, xp: Any, *inputs: cupy.ndarray) -> Array:
        shape, lengths, strides = self._layout(*[(x.shape, x.strides) for x in inputs])
        out = self._result_array(shape, [inputs[i] for i in self._spare])
        if not out.size:
            return out
        function = self._function
        if self._failure:
            status, code = error_flag(xp, self._failure)
            function = function.copy()
            function["error"] = (status.data.ptr, code)

        vectorised = out.size >= _MIN_VECTORISED and lengths[-1] % _WIDTH == 0
        if vectorised:
            vectorised = all(map(_loads_vectors, [out, *inputs], [(1,), *strides]))
        width = _WIDTH if vectorised else 1
        name = f"map_elements<Generated, {len(lengths)}, {width}, {self._types}>"
        views = [struct(x.data.ptr, *steps) for x, steps in zip(inputs, strides, strict=True)]
        count = out.size // width
        arguments = (np.int64(count), function, struct(*lengths), out, *views)
        compile_kernel(self._source, name)((blocks_for(count),), (BLOCK,), arguments)
        return out

    def _result_array(self, shape: Shape, spare: list[cupy.ndarray]) -> Array:
        for x in spare:
            if x.shape == shape and x.dtype == self._dtype and x.flags.c_contiguous:
                return x
        return cupy.empty(shape, self._dtype)

    def _plan_layout(self, *inputs: tuple[Shape, Strides]) -> tuple[Shape, Shape, list[Strides]]:
        """The result's shape, then the lengths and the inputs' strides that the kernel walks."""
        shape = self._formula.shapes([lengths for lengths, _ in inputs])[self._formula.result]
        strides = [
            _broadcast_strides(lengths, steps, dtype.itemsize, len(shape))
            for (lengths, steps), dtype in zip(inputs, self._formula.inputs, strict=True)
        ]
        return shape, *_merge_axes(shape, strides)


def _source_of(formula: Formula) -> str:
    """Only numbers, C types and the names of primitives go in: nothing that a model wrote."""
    declared = [f"{_c_name(dtype)} v{i}" for i, dtype in enumerate(formula.dtypes)]
    count = len(formula.inputs)
    lines = ["struct Generated {", "primitive::ErrorFlag error;"]
    lines += [f"{member};" for member in declared[count : count + len(formula.literals)]]
    lines.append(f"__device__ auto operator()({', '.join(declared[:count])}) const {{")
    for number, step in formula.numbered_steps():
        operands = [f"v{i}" for i in step.operands] + ["error"] * (step.primitive in DIVISIONS)
        call = f"primitive::{step.primitive}<{_c_name(step.dtype)}>({', '.join(operands)})"
        value = operands[0] if step.primitive in REQUIREMENTS else call
        lines.append(f"{declared[number]} = {value};")
    lines += [f"return v{formula.result};", "}", "};"]
    return "\n".join([sources.read("elementwise.cu"), *lines])


def _c_name(dtype: np.dtype) -> str:
    return c_bits(dtype) if dtype.kind == "c" else c_type(dtype)  # complex values are only chosen


def _broadcast_strides(shape: Shape, strides: Strides, itemsize: int, rank: int) -> Strides:
    own = [0 if n == 1 else stride // itemsize for n, stride in zip(shape, strides, strict=True)]
    return tuple(([0] * rank + own)[len(own) :])


def _merge_axes(shape: Shape, strides: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """Join the neighbouring axes that every input steps through evenly: each costs a division."""
    if math.prod(shape) <= 1:
        return (1,), [(0,)] * len(strides)
    lengths, columns = list[int](), list[list[int]]()
    for length, *steps in zip(shape, *strides, strict=True):
        if columns and columns[-1] == [step * length for step in steps]:
            lengths[-1], columns[-1] = lengths[-1] * length, steps
        elif length > 1:
            lengths.append(length)
            columns.append(steps)
    return tuple(lengths), list(zip(*columns, strict=True))


def _loads_vectors(x: cupy.ndarray, strides: Strides) -> bool:
    aligned = x.data.ptr % (_WIDTH * x.itemsize) == 0 and not any(s % _WIDTH for s in strides[:-1])
    return strides[-1] == 0 or (strides[-1] == 1 and aligned)
