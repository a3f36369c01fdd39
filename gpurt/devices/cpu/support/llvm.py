"""Helpers for the loops that are written as LLVM code, because Numba has no vector types.

One instruction on 512 bits slows an older Xeon's clock by a quarter, and for so long that a server
which scores single rows would never see its full speed. The loops of such a run do without them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from gpurt.devices.cpu.support.jit import inner

INT = ir.IntType(32)
LINE = 64  # bytes in a cache line


def intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that writes LLVM code. Its callers leave out the first parameter, the builder.

    It gets each array as the pointer to its first element. `signature` may be a function of the
    arguments' types.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, typed: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, x).data if hasattr(kind, "layout") else x
                for kind, x in zip(typed.args, arguments, strict=True)
            ]
            return write(builder, *values)

        @functools.wraps(write)  # Numba looks at the parameters
        def declare(_: Any, *given: Any) -> Any:
            return signature(*given) if callable(signature) else signature, generate

        return extending.intrinsic(declare)

    return decorate


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    type_ = ir.FunctionType(result, [x.type for x in operands])
    function = cgutils.get_or_insert_function(builder.module, type_, f"llvm.{name}")
    return builder.call(function, operands)


def broadcast(builder: Any, x: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(x.type, lanes)(None), x, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, lanes)(None))


def load(builder: Any, array: Any, start: Any, lanes: int) -> Any:
    """`array[start : start + lanes]`, wherever it is aligned."""
    vector = ir.VectorType(array.type.pointee, lanes)
    return builder.load(builder.bitcast(builder.gep(array, [start]), vector.as_pointer()), align=1)


def store(builder: Any, vector: Any, array: Any, start: Any) -> None:
    pointer = builder.bitcast(builder.gep(array, [start]), vector.type.as_pointer())
    builder.store(vector, pointer, align=1)


@intrinsic(types.void())
def keep_scalar(builder: Any) -> None:
    """Stop LLVM from vectorising a loop. It would fill the wide registers even for a short one."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@inner
def aligned_empty(size: int, like: Any) -> Any:
    """A vector of the dtype of `like` that starts on a LINE, so that no register straddles two."""
    room = np.empty(size + LINE, like.dtype)
    skipped = -np.intp(room.ctypes.data) % LINE // room.itemsize
    return room[skipped : skipped + size]
