"""Numbers, vectors and arrays in code that is being written, so that it reads as arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from gpurt.devices.cpu.support.approximations import approximation
from gpurt.devices.cpu.support.emit import instructions
from gpurt.devices.cpu.support.emit.instructions import intrinsic, lanes_of, suffix, type_of
from gpurt.devices.formula import BOOL, REQUIREMENTS, Formula, Rule, traced

INDEX, _BYTE, _INT = np.dtype(np.int64), np.dtype(np.uint8), ir.IntType(32)


def call(primitive: str, *operands: Any, dtype: np.dtype | None = None) -> Value:
    """A primitive of `formula.py`. Python numbers take the others' dtype, and scalars spread."""
    typed = [x for x in operands[primitive == "where" :] if isinstance(x, Value)]
    builder, source = typed[0].builder, typed[0].dtype
    values = [x if isinstance(x, Value) else constant(builder, x, source) for x in operands]
    if formula := approximation(primitive, source):
        return inline(formula, *values)
    lanes, result = max(x.lanes for x in values), dtype or source
    given = [x.spread(lanes).raw for x in values]
    return Value(builder, instructions.write(builder, primitive, source, result, given), result)


def _method(primitive: str, dtype: np.dtype | None = None) -> Callable[..., Value]:
    return lambda *operands: call(primitive, *operands, dtype=dtype)


def _reflected(primitive: str) -> Callable[..., Value]:
    return lambda right, left: call(primitive, left, right)


where, maximum, minimum = _method("where"), _method("maximum"), _method("minimum")
equal, not_equal = _method("equal", BOOL), _method("not_equal", BOOL)


@dataclass(eq=False)
class Value:
    """A scalar, or a vector."""

    builder: Any
    raw: Any
    dtype: np.dtype

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __and__, __or__, __invert__ = _method("bitwise_and"), _method("bitwise_or"), _method("invert")
    __lt__, __le__ = _method("less", BOOL), _method("less_equal", BOOL)
    __gt__, __ge__ = _method("greater", BOOL), _method("greater_equal", BOOL)

    @property
    def lanes(self) -> int:
        return lanes_of(self.raw)

    def __divmod__(self, divisor: Value) -> tuple[Value, Value]:
        """For indices, and a divisor above zero."""
        quotient = Value(self.builder, self.builder.udiv(self.raw, divisor.raw), self.dtype)
        return quotient, self - quotient * divisor

    def astype(self, dtype: Any) -> Value:
        return self if self.dtype == dtype else call("convert", self, dtype=np.dtype(dtype))

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        first = self.builder.insert_element(type_of(self.dtype, lanes)(None), self.raw, _INT(0))
        return Value(self.builder, first, self.dtype).pick([0] * lanes)

    def pick(self, lanes: Any) -> Value:
        chosen = ir.VectorType(_INT, len(lanes))([_INT(lane) for lane in lanes])
        picked = self.builder.shuffle_vector(self.raw, self.raw, chosen)
        raw = picked if len(lanes) > 1 else self.builder.extract_element(picked, _INT(0))
        return Value(self.builder, raw, self.dtype)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All the lanes combined into a scalar."""
        if not (half := self.lanes // 2):
            return self
        return combine(self.pick(range(half)), self.pick(range(half, 2 * half))).fold(combine)


def constant(builder: Any, value: Any, dtype: Any) -> Value:
    """A scalar, or a vector from a list."""
    array = np.array(value, dtype)
    numbers = (array.view(np.int16) if array.dtype == np.float16 else array).tolist()
    return Value(builder, type_of(array.dtype, array.size)(numbers), array.dtype)


def inline(formula: Formula, *inputs: Value) -> Value:
    builder = inputs[0].builder
    values = [*inputs, *(constant(builder, x.reshape(()), x.dtype) for x in formula.literals)]
    for primitive, operands, dtype, _ in formula.steps:
        given = [values[i] for i in operands]
        values.append(
            given[0] if primitive in REQUIREMENTS else call(primitive, *given, dtype=dtype)
        )
    return values[formula.result]


def evaluate(rule: Rule, *inputs: Value, **settings: Any) -> Value:
    return inline(traced(rule, *[x.dtype for x in inputs], **settings), *inputs)


@dataclass(eq=False)
class Pointer:
    """A place in an array. Offsets and strides count elements, and nothing checks them."""

    builder: Any
    raw: Any
    dtype: np.dtype

    @staticmethod
    def stored(dtype: np.dtype) -> np.dtype:
        return _BYTE if dtype == BOOL else dtype

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.raw if isinstance(offset, Value) else type_of(INDEX)(offset)
        return Pointer(self.builder, self.builder.gep(self.raw, [index]), self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load(1)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        chosen = self.builder.select(condition.raw, other.raw, self.raw)
        return Pointer(self.builder, chosen, self.dtype)

    def load(self, lanes: int, mask: Value | None = None, stride: Value | None = None) -> Value:
        """The lanes that `mask` leaves out are not read, and are zero."""
        builder, stored = self.builder, self.stored(self.dtype)
        type_ = type_of(stored, lanes)
        if mask is None and stride is None:
            raw = builder.load(builder.bitcast(self.raw, type_.as_pointer()), align=1)
        else:
            name, *place = self._masked("load" if stride is None else "gather", type_, mask, stride)
            raw = intrinsic(builder, name, type_, *place, type_(None))
        return Value(builder, raw, stored).astype(self.dtype)

    def store(self, x: Value, mask: Value | None = None, stride: Value | None = None) -> None:
        builder, raw = self.builder, x.astype(self.stored(self.dtype)).raw
        if mask is None and stride is None:
            builder.store(raw, builder.bitcast(self.raw, raw.type.as_pointer()), align=1)
            return
        name, *place = self._masked(
            "store" if stride is None else "scatter", raw.type, mask, stride
        )
        intrinsic(builder, name, ir.VoidType(), raw, *place)

    def _masked(self, verb: str, type_: Any, mask: Value | None, stride: Value | None) -> tuple:
        """The name of LLVM's intrinsic, and then its addresses, alignment and mask."""
        builder, lanes = self.builder, type_.count
        if stride is None:
            place = builder.bitcast(self.raw, type_.as_pointer())
        else:
            start = Value(builder, builder.ptrtoint(self.raw, type_of(INDEX)), INDEX)
            steps = constant(builder, np.arange(lanes) * self.dtype.itemsize, INDEX) * stride
            place = builder.inttoptr((start + steps).raw, ir.VectorType(self.raw.type, lanes))
        chosen = type_of(BOOL, lanes)(1) if mask is None else mask.raw
        return f"masked.{verb}.{suffix(type_)}.{suffix(place.type)}", place, _INT(1), chosen
