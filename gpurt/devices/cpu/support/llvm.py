"""Helpers for the loops that are written as LLVM code, because Numba has no vector types.

One instruction on 512 bits slows an older Xeon's clock by a quarter, and for so long that a server
which scores single rows would never see its full speed. The loops of such a run do without them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpurt.devices.cpu.support.jit import inner, intrinsic

INT = ir.IntType(32)
LINE = 64  # bytes in a cache line


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    type_ = ir.FunctionType(result, [x.type for x in operands])
    function = cgutils.get_or_insert_function(builder.module, type_, f"llvm.{name}")
    return builder.call(function, operands)


def broadcast(builder: Any, x: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(x.type, lanes)(None), x, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, lanes)(None))


def with_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An intrinsic's arguments, with each array replaced by the pointer to its first element."""
    return [
        context.make_array(type_)(context, builder, x).data if hasattr(type_, "layout") else x
        for type_, x in zip(signature.args, arguments, strict=True)
    ]


def load(builder: Any, array: Any, start: Any, lanes: int) -> Any:
    """`array[start : start + lanes]`, wherever it is aligned."""
    vector = ir.VectorType(array.type.pointee, lanes)
    return builder.load(builder.bitcast(builder.gep(array, [start]), vector.as_pointer()), align=1)


def store(builder: Any, vector: Any, array: Any, start: Any) -> None:
    pointer = builder.bitcast(builder.gep(array, [start]), vector.type.as_pointer())
    builder.store(vector, pointer, align=1)


@intrinsic
def keep_scalar(_: Any) -> Any:
    """Stop LLVM from vectorising a loop. It would fill the wide registers even for a short one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


@inner
def aligned_empty(size: int, like: Any) -> Any:
    """A vector of the dtype of `like` that starts on a LINE, so that no register straddles two."""
    room = np.empty(size + LINE, like.dtype)
    skipped = -np.intp(room.ctypes.data) % LINE // room.itemsize
    return room[skipped : skipped + size]
