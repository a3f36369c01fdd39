"""The instructions that products need and formulas do not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.instructions import intrinsic, type_of
from gpurt.devices.cpu.support.emit.machine import FEATURES, VECTOR_BYTES
from gpurt.devices.cpu.support.emit.values import Pointer, Value

HAS_AVX2 = "avx2" in FEATURES
HAS_VNNI = HAS_AVX2 and ("avx512vnni" if VECTOR_BYTES == 64 else "avxvnni") in FEATURES
LINE = 64  # bytes in a cache line

_INT = ir.IntType(32)


def multiply_add(a: Value, b: Value, total: Value) -> Value:
    """Rounded once or twice, whichever is faster."""
    raw = intrinsic(a.builder, f"fmuladd.v{a.lanes}f32", a.raw.type, a.raw, b.raw, total.raw)
    return Value(a.builder, raw, a.dtype)


def dot_add(unsigned: Value, signed: Value, total: Value) -> Value:
    """To each int32, add the products of the four unsigned and four signed bytes in its lane."""
    builder, ints = total.builder, total.raw.type
    if HAS_VNNI:
        name, operands = f"x86.avx512.vpdpbusd.{32 * total.lanes}", (total, unsigned, signed)
        return Value(
            builder, intrinsic(builder, name, ints, *(x.raw for x in operands)), total.dtype
        )
    # The bytes are widened first, because AVX2's instruction for them saturates.
    words = ir.VectorType(ir.IntType(16), 2 * total.lanes)
    a, b, byte = builder.bitcast(unsigned.raw, words), builder.bitcast(signed.raw, words), words(8)
    even = _pairs(builder, builder.and_(a, words(255)), builder.ashr(builder.shl(b, byte), byte))
    odd = _pairs(builder, builder.lshr(a, byte), builder.ashr(b, byte))
    return total + Value(builder, builder.add(even, odd), total.dtype)


def _pairs(builder: Any, a: Any, b: Any) -> Any:
    """`a[0::2] * b[0::2] + a[1::2] * b[1::2]`, for products that fit in their 16 bits."""
    count = a.type.count
    if HAS_AVX2:
        name = "x86.avx512.pmaddw.d.512" if count == 32 else "x86.avx2.pmadd.wd"
        return intrinsic(builder, name, ir.VectorType(_INT, count // 2), a, b)
    wide = builder.sext(builder.mul(a, b), ir.VectorType(_INT, count))
    products = Value(builder, wide, np.dtype(np.int32))
    return (products.pick(range(0, count, 2)) + products.pick(range(1, count, 2))).raw


def shuffle(a: Value, b: Value, lanes: Iterable[int]) -> Value:
    """Some lanes of two vectors laid end to end."""
    chosen = [_INT(int(lane)) for lane in lanes]
    raw = a.builder.shuffle_vector(a.raw, b.raw, ir.VectorType(_INT, len(chosen))(chosen))
    return Value(a.builder, raw, a.dtype)


def cast(place: Pointer, dtype: Any) -> Pointer:
    raw = place.builder.bitcast(place.raw, type_of(np.dtype(dtype)).as_pointer())
    return Pointer(place.builder, raw, np.dtype(dtype))


def prefetch(place: Pointer) -> None:
    """Start to fetch a line into the second-level cache. Any address is safe."""
    operands = cast(place, np.uint8).raw, _INT(0), _INT(2), _INT(1)
    intrinsic(place.builder, "prefetch.p0", ir.VoidType(), *operands)


def fetch_and_add(place: Pointer, amount: int) -> Value:
    raw = place.builder.atomic_rmw("add", place.raw, type_of(place.dtype)(amount), "seq_cst")
    return Value(place.builder, raw, place.dtype)


def repeat(code: Code, condition: Callable[[], Value]) -> Iterator[None]:
    """A `while` loop."""
    builder = code.builder
    head, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    builder.cbranch(condition().raw, body, after)
    builder.position_at_end(body)
    yield
    builder.branch(head)
    builder.position_at_end(after)


def apart(code: Code, write: Callable[..., None], *given: Value | Pointer) -> None:
    """Write a loop as a function of its own, which then has all the registers to itself."""
    module, type_ = code.builder.module, ir.FunctionType(ir.VoidType(), [x.raw.type for x in given])
    function = ir.Function(module, type_, module.get_unique_name("apart"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, body = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(body)  # the first block is for variables
    builder.position_at_end(body)
    pairs = zip(given, function.args, strict=True)
    write(Code(builder), *(type(x)(builder, raw, x.dtype) for x, raw in pairs))
    builder.ret_void()
    code.builder.call(function, [x.raw for x in given])
