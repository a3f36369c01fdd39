"""Run a formula as one generated kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt.devices import Array
from gpurt.devices.cuda.support import sources
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_bits, c_type, compile_kernel
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.cuda.support.strides import (
    Form,
    Strides,
    empty_channels_last,
    form_of,
    in_memory_order,
    is_channels_last,
    merge_axes,
)
from gpurt.devices.formula import DIVISION_BY_ZERO, DIVISIONS, REQUIREMENTS, Formula, Shape
from gpurt.devices.formula import astype as astype
from gpurt.errors import InputError
from gpurt.limits import REMEMBERED

_WIDTH = 4  # elements to a thread, where the layout allows
_MIN_VECTORISED = 1 << 14  # elements; fewer are better spread over more threads
_ERROR_FLAG = np.dtype([("status", np.uint64), ("code", np.int64)])


@functools.lru_cache(1024)
def evaluator(formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
    if formula.result < len(formula.inputs):
        return lambda _, *inputs: inputs[formula.result]
    return _Launcher(formula, spare)


class _Walk(NamedTuple):
    """All that the shapes and strides of a launch's inputs decide."""

    shape: Shape  # of the result
    channels_last: bool
    alike: list[int]  # the inputs that lie as the result will, so that it can take their place
    vectors: list[int]  # the inputs that are loaded several elements at a time
    kernel: Any  # None if the result is empty
    grid: tuple[int, ...] = ()
    arguments: tuple[Any, ...] = ()


class _Launcher:
    def __init__(self, formula: Formula, spare: tuple[int, ...]) -> None:
        self._formula, self._spare = formula, spare
        self._dtype = formula.dtypes[formula.result]
        literals = tuple((x.shape, x.dtype) for x in formula.literals)
        steps = tuple(step._replace(origin="") for step in formula.steps)
        self._walks = _walks(formula.inputs, literals, steps, formula.result)

        # Literals are members, not text, so that formulas which differ only in them share a kernel.
        fields = [("error", _ERROR_FLAG)]
        fields += [(f"c{i}", x.dtype) for i, x in enumerate(formula.literals)]
        members = ((0, 0), *(x.reshape(()) for x in formula.literals))
        self._function = np.array([members], np.dtype(fields, align=True))
        divisions = [step for step in formula.steps if step.primitive in DIVISIONS]
        self._failure = str(divisions[0].failure(DIVISION_BY_ZERO)) if divisions else None

    def __call__(self, xp: Any, *inputs: cupy.ndarray) -> Array:
        device = cupy.cuda.runtime.getDevice()
        try:
            walk = self._walks(device, _WIDTH, *map(form_of, inputs))
        except InputError:
            self._formula.shapes([x.shape for x in inputs])  # the same error, with the node's name
            raise
        for i in walk.vectors:
            if inputs[i].data.ptr % (_WIDTH * inputs[i].itemsize):
                walk = self._walks(device, 1, *map(form_of, inputs))
        for i in self._spare:
            if i in walk.alike:
                out = inputs[i]
                break
        else:
            allocate = empty_channels_last if walk.channels_last else cupy.ndarray
            out = allocate(walk.shape, self._dtype)
        if walk.kernel:
            function = self._reporting(xp, self._failure) if self._failure else self._function
            walk.kernel(walk.grid, (BLOCK,), (function, *walk.arguments, out, *inputs))
        return out

    def _reporting(self, xp: Any, failure: str) -> np.ndarray:
        status, code = error_flag(xp, failure)
        function = self._function.copy()
        function["error"] = (status.data.ptr, code)
        return function


@functools.lru_cache(1024)
def _walks(inputs: Any, literals: Any, steps: Any, result: int) -> Callable[..., _Walk]:
    """Formulas of one structure share their walks, so a network's first layer plans for all."""
    formula = Formula(inputs, tuple(np.zeros(*form) for form in literals), steps, result)
    return functools.lru_cache(REMEMBERED)(functools.partial(_walk, formula, _source_of(formula)))


def _walk(formula: Formula, source: str, device: int, width: int, *forms: Form) -> _Walk:
    """With `width` elements to a thread, if the strides allow that."""
    shape = formula.shapes([form[0] for form in forms])[formula.result]
    if not (size := math.prod(shape)):
        return _Walk(shape, False, [], [], None)
    whole = [i for i, form in enumerate(forms) if form[0] == shape]
    channels_last = bool(whole) and is_channels_last(forms[whole[0]])
    spread = [in_memory_order(_spread(form, len(shape)), channels_last) for form in forms]
    ordered = in_memory_order(shape, channels_last)
    lengths, strides = merge_axes(ordered, spread)

    dtype = formula.dtypes[formula.result]
    alike = [i for i in whole if forms[i][2] == dtype and _is_dense(lengths, strides[i])]
    if size < _MIN_VECTORISED or lengths[-1] % _WIDTH or not all(map(_loads_vectors, strides)):
        width = 1
    vectors = [i for i, steps in enumerate(strides) if steps[-1]] if width > 1 else []
    types = ", ".join(map(_c_name, [dtype, *formula.inputs]))
    kernel = compile_kernel(source, f"map_elements<Generated, {len(lengths)}, {width}, {types}>")
    arguments = np.int64(size // width), struct(*lengths), *[struct(*steps) for steps in strides]
    return _Walk(
        shape, channels_last, alike, vectors, kernel, (blocks_for(size // width),), arguments
    )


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


@functools.cache
def _c_name(dtype: np.dtype) -> str:
    return c_bits(dtype) if dtype.kind == "c" else c_type(dtype)  # complex values are only chosen


def _spread(form: Form, rank: int) -> Strides:
    """An input's strides in elements, along each of the result's axes."""
    shape, strides, dtype = form
    own = [0 if n == 1 else step // dtype.itemsize for n, step in zip(shape, strides, strict=True)]
    return tuple(([0] * rank + own)[len(own) :])


def _is_dense(lengths: Shape, strides: Strides) -> bool:
    size = 1
    for length, stride in zip(lengths[::-1], strides[::-1], strict=True):
        if length > 1 and stride != size:
            return False
        size *= length
    return True


def _loads_vectors(strides: Strides) -> bool:
    return strides[-1] == 0 or (strides[-1] == 1 and math.gcd(*strides[:-1]) % _WIDTH == 0)
