"""A Numba type for a fixed number of lanes, so that a loop on vector registers reads as arithmetic.

Floats have `+ - * /`, and unsigned integers `-` and `<=`. Either operand may be a scalar, which
takes the lanes' type. Every count of lanes must be a constant.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from gpurt.devices.cpu.support import llvm

_counted: Callable[[Any], Any] = extending.intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@extending.register_model(Vector)
class _Registers(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _as_vector(context: Any, builder: Any, x: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return x
    return llvm.broadcast(builder, context.cast(builder, x, kind, vector.dtype), vector.lanes)


def _pick(builder: Any, x: Any, lanes: Iterable[int]) -> Any:
    chosen = [llvm.INT(int(lane)) for lane in lanes]
    return builder.shuffle_vector(x, x, ir.VectorType(llvm.INT, len(chosen))(chosen))


@_counted
def load(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """`array.flat[start : start + lanes]`"""

    def write(context: Any, builder: Any, _: Any, given: Any) -> Any:
        data = context.make_array(array)(context, builder, given[0]).data
        return llvm.load(builder, data, given[1], lanes.literal_value)

    return Vector(array.dtype, lanes.literal_value)(array, types.uint64, lanes), write


@llvm.intrinsic(lambda array, _, x: types.void(array, types.uint64, Vector(array.dtype, x.lanes)))
def store(builder: Any, array: Any, start: Any, x: Any) -> None:
    llvm.store(builder, x, array, start)


@_counted
def full(_: Any, lanes: Any, value: Any) -> Any:
    def write(_: Any, builder: Any, __: Any, given: Any) -> Any:
        return llvm.broadcast(builder, given[1], lanes.literal_value)

    return Vector(value, lanes.literal_value)(lanes, value), write


def _spread(how: Any) -> Any:
    @_counted
    def spread(_: Any, x: Any, times: Any) -> Any:
        lanes = how(np.arange(x.lanes), times.literal_value)
        signature = Vector(x.dtype, len(lanes))(x, times)
        return signature, lambda _, builder, __, given: _pick(builder, given[0], lanes)

    return spread


tile, repeat = _spread(np.tile), _spread(np.repeat)


@_counted
def fold(_: Any, x: Any, lanes: Any) -> Any:
    """`x.reshape(-1, lanes).sum(axis=0)`, for powers of two."""

    def write(_: Any, builder: Any, __: Any, given: Any) -> Any:
        total = given[0]
        while total.type.count > lanes.literal_value:
            halves = np.arange(total.type.count).reshape(2, -1)
            total = builder.fadd(*(_pick(builder, total, half) for half in halves))
        return total

    return Vector(x.dtype, lanes.literal_value)(x, lanes), write


@llvm.intrinsic(lambda x, like: Vector(like.dtype, x.lanes)(x, like))
def widen(builder: Any, x: Any, like: Any) -> Any:
    """Booleans or floats, as the floats of the array `like`."""
    convert = builder.uitofp if isinstance(x.type.element, ir.IntType) else builder.fpext
    return convert(x, ir.VectorType(like.type.pointee, x.type.count))


def _define(function: Any, for_floats: Any, for_integers: Any, result: Any = None) -> None:
    """Give vectors an operator, by the builder's methods for it; None where there is none."""

    def method(vector: Vector) -> Any:
        return for_floats if isinstance(vector.dtype, types.Float) else for_integers

    def result_type(a: Any, b: Any) -> Vector | None:
        vector = a if isinstance(a, Vector) else b
        if isinstance(vector, Vector) and method(vector):
            return Vector(result or vector.dtype, vector.lanes)
        return None

    def write(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, Vector))
        pairs = zip(given, signature.args, strict=True)
        return method(vector)(builder, *(_as_vector(context, builder, *x, vector) for x in pairs))

    extending.type_callable(function)(lambda _: result_type)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        extending.lower_builtin(function, *operands)(write)


_define(operator.add, partial(ir.IRBuilder.fadd, flags=["contract"]), None)
_define(operator.sub, partial(ir.IRBuilder.fsub, flags=["contract"]), ir.IRBuilder.sub)
_define(operator.mul, partial(ir.IRBuilder.fmul, flags=["contract"]), None)
_define(operator.truediv, ir.IRBuilder.fdiv, None)
_define(operator.le, None, lambda builder, a, b: builder.icmp_unsigned("<=", a, b), types.bool_)
