"""The primitives of a formula as LLVM instructions, which give the same bits as numpy does.

Operands are all scalars or all vectors. A truth value is one bit, and a float16 is an integer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from gpurt.devices.cpu.support.emit.machine import CONVERTS_HALVES, IS_ARM

_BINARY = {  # the builder's methods for floats and for integers
    "add": ("fadd", "add"),
    "subtract": ("fsub", "sub"),
    "multiply": ("fmul", "mul"),
    "divide": ("fdiv", ""),
    "bitwise_and": ("", "and_"),
    "bitwise_or": ("", "or_"),
    "bitwise_xor": ("", "xor"),
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_COMPARISONS |= {"equal": "==", "not_equal": "!="}
_INTRINSICS = {name: name for name in ("ceil", "copysign", "floor", "rint", "sqrt")}
_INTRINSICS |= {"absolute": "fabs"}

_FOR_ALL = {*_COMPARISONS, "clamp", "maximum", "minimum"}
_FOR_BITS = {*_FOR_ALL, "bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_FOR_NUMBERS = {*_FOR_ALL, "absolute", "add", "multiply", "negative", "subtract"}
_FOR_INTEGERS = {*_FOR_BITS, *_FOR_NUMBERS, "left_shift", "right_shift"}
_FOR_FLOATS = {*_FOR_NUMBERS, *_INTRINSICS, "divide"}


def exists(name: str, source: np.dtype, result: np.dtype) -> bool:
    """Whether `write` knows a primitive. `source` is the dtype of its last operand."""
    if name == "where":
        return True
    if name == "reinterpret":
        return "b" not in (source.kind, result.kind)
    if np.float16 in (source, result):
        return name == "convert" and CONVERTS_HALVES and np.float32 in (source, result)
    known = {"b": _FOR_BITS, "f": _FOR_FLOATS}.get(source.kind, _FOR_INTEGERS)
    return name == "convert" or name in known


def type_of(dtype: np.dtype, lanes: int = 1) -> Any:
    if dtype.kind == "f" and dtype.itemsize > 2:
        lane = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        lane = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return lane if lanes == 1 else ir.VectorType(lane, lanes)


def lanes_of(x: Any) -> int:
    return x.type.count if isinstance(x.type, ir.VectorType) else 1


def suffix(type_: Any) -> str:
    """How the name of an intrinsic spells a type."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{suffix(type_.element)}"
    return f"p0{suffix(type_.pointee)}" if type_.is_pointer else type_.intrinsic_name


def intrinsic(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    type_ = ir.FunctionType(result, [x.type for x in operands])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", (), type_), operands)


def write(builder: Any, name: str, source: np.dtype, result: np.dtype, given: Sequence[Any]) -> Any:
    x, y, is_float = given[0], given[-1], source.kind == "f"
    if name in _BINARY:
        return getattr(builder, _BINARY[name][not is_float])(x, y)
    if name in _COMPARISONS:
        return _compare(builder, _COMPARISONS[name], source, x, y)
    if name in _INTRINSICS and is_float:
        return intrinsic(builder, f"{_INTRINSICS[name]}.{suffix(x.type)}", x.type, *given)
    match name:
        case "where":
            return builder.select(*given)
        case "convert":
            return _convert(builder, x, source, result)
        case "reinterpret":
            return builder.bitcast(x, type_of(result, lanes_of(x)))
        case "invert":
            return builder.not_(x)
        case "negative":
            return builder.fneg(x) if is_float else builder.sub(x.type(None), x)
        case "absolute":
            negative = _compare(builder, "<", source, x, x.type(None))
            return builder.select(negative, builder.sub(x.type(None), x), x)
        case "maximum" | "minimum":
            return _extreme(builder, name, source, x, y)
        case "clamp":
            raised = _extreme(builder, "maximum", source, given[1], x)
            return _extreme(builder, "minimum", source, y, raised)
    return _shift(builder, name, source, x, y)


def _compare(builder: Any, sign: str, dtype: np.dtype, x: Any, y: Any) -> Any:
    if dtype.kind == "f":
        return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, x, y)
    return (builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned)(sign, x, y)


def _extreme(builder: Any, name: str, dtype: np.dtype, x: Any, y: Any) -> Any:
    """NaN wins. Between zeros of two signs, numpy follows the processor."""
    if dtype.kind == "f" and IS_ARM:
        return intrinsic(builder, f"{name}.{suffix(x.type)}", x.type, x, y)
    best = builder.select(_compare(builder, ">" if name == "maximum" else "<", dtype, x, y), x, y)
    return builder.select(_compare(builder, "!=", dtype, x, x), x, best)


def _shift(builder: Any, name: str, dtype: np.dtype, x: Any, count: Any) -> Any:
    """A count that is negative or too large shifts every bit out."""
    most = x.type(8 * dtype.itemsize - 1)
    fits = builder.icmp_unsigned("<=", count, most)
    if name == "right_shift" and dtype.kind == "i":
        return builder.ashr(x, builder.select(fits, count, most))
    move = {"left_shift": builder.shl, "right_shift": builder.lshr}[name]
    return builder.select(fits, move(x, count), x.type(None))


def _convert(builder: Any, x: Any, source: np.dtype, result: np.dtype) -> Any:
    target, grows = type_of(result, lanes_of(x)), result.itemsize > source.itemsize
    if np.float16 in (source, result):
        halves = ir.VectorType(ir.HalfType(), lanes_of(x)) if lanes_of(x) > 1 else ir.HalfType()
        if grows:
            return builder.fpext(builder.bitcast(x, halves), target)
        return builder.bitcast(builder.fptrunc(x, halves), target)
    if result.kind == "b":
        return _compare(builder, "!=", source, x, x.type(None))
    if source.kind == result.kind == "f":
        return (builder.fpext if grows else builder.fptrunc)(x, target)
    if result.kind == "f":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(x, target)
    if source.kind == "f":
        wide = np.dtype(np.int32 if np.can_cast(result, np.int32) else np.int64)
        whole = builder.trunc(_saturate(builder, x, wide), target)
        if result != np.uint64:
            return whole
        negative = builder.fcmp_ordered("<", x, x.type(None))
        return builder.select(negative, whole, _saturate(builder, x, result))
    if grows or source.kind == "b":
        return (builder.sext if source.kind == "i" else builder.zext)(x, target)
    return builder.trunc(x, target)


def _saturate(builder: Any, x: Any, dtype: np.dtype) -> Any:
    target, limits = type_of(dtype, lanes_of(x)), np.iinfo(dtype)
    whole = (builder.fptosi if dtype.kind == "i" else builder.fptoui)(x, target)
    below = builder.select(builder.fcmp_ordered("==", x, x), target(limits.min), target(0))
    whole = builder.select(builder.fcmp_ordered(">", x, x.type(float(limits.min))), whole, below)
    above = builder.fcmp_ordered(">=", x, x.type(float(limits.max + 1)))
    return builder.select(above, target(limits.max), whole)
