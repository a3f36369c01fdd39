"""From a function that writes a loop, to a built-in function that runs it without the GIL.

    def double(code: Code, first: Value, end: Value, x: Pointer, *, lanes: int) -> None: ...

does the pieces of work from `first` to `end`. It gets an array as a `Pointer`, an int or a float as
a `Value`, a tuple as a tuple of these, and None as None. Its keywords are constants.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from gpurt import forks
from gpurt.devices import Array, Namespace, background
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.instructions import type_of
from gpurt.devices.cpu.support.emit.machine import address_of
from gpurt.devices.cpu.support.emit.values import INDEX, Pointer, Value

Loop = Callable[..., None]

_TASK_CYCLES = 1 << 17  # less than this is not worth waking a thread for
_OBJECT = ir.IntType(8).as_pointer()
_FASTCALL = 0x80  # Python's flag for a function that takes its arguments as a C array

_loops = dict[tuple, Loop]()
_serials = itertools.count()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        *(("name", ctypes.c_char_p), ("function", ctypes.c_void_p)),
        *(("flags", ctypes.c_int), ("doc", ctypes.c_char_p)),
    )


_MAKER = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_builtin = _MAKER(("PyCFunction_NewEx", ctypes.pythonapi))


def launch(
    xp: Namespace, write: Loop, pieces: int, cycles: int, *arguments: Any, **fixed: Any
) -> None:
    """Do all the pieces, which take about so many cycles each, on the tape."""
    share(xp, compiled(write, *arguments, **fixed), pieces, cycles, *arguments)


def compiled(write: Loop, *arguments: Any, **constants: Any) -> Loop:
    """The loop for arguments of these types. It trusts its callers to pass no others."""
    key = write, (kinds := _kinds(arguments)), *constants.items()
    if key not in _loops:
        background.checkpoint()
        with forks.compiling:
            if key not in _loops:
                _loops[key] = _compile(write, (int, int, *kinds), constants)
    return _loops[key]


def share(xp: Namespace, loop: Loop, pieces: int, cycles: int, *arguments: Any) -> None:
    tasks = min(pieces, pieces * cycles // _TASK_CYCLES, 4 * xp.threads)
    if tasks > 1 and xp.threads > 1:
        tape.run(partial(_in_parallel, xp, loop, pieces, tasks), *arguments)
    elif pieces:
        tape.run(loop, 0, pieces, *arguments)


def _in_parallel(xp: Namespace, loop: Loop, pieces: int, tasks: int, *arguments: Any) -> None:
    xp.parallel(lambda i: loop(pieces * i // tasks, pieces * (i + 1) // tasks, *arguments), tasks)


def strides_of(x: Array) -> tuple[int, ...]:
    """In elements, for an aligned array, and 0 along an axis that broadcasts."""
    return tuple([s // x.itemsize * (n > 1) for n, s in zip(x.shape, x.strides, strict=True)])


def _kinds(arguments: tuple) -> tuple:
    # A dtype stands as its code, because numpy holds it equal to `int` or `float`.
    return tuple(
        [
            x.dtype.str
            if isinstance(x, np.ndarray)
            else _kinds(x)
            if isinstance(x, tuple)
            else type(x)
            for x in arguments
        ]
    )


def _compile(write: Loop, kinds: tuple, constants: dict[str, Any]) -> Loop:
    type_ = ir.FunctionType(_OBJECT, [_OBJECT, _OBJECT.as_pointer(), type_of(INDEX)])
    function = ir.Function(ir.Module(), type_, f"{write.__name__}_{next(_serials)}")
    builder, body = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(body)  # the first block is for variables
    builder.position_at_end(body)
    given = (builder.gep(function.args[1], [type_of(INDEX)(i)]) for i in range(len(kinds)))
    arguments = [_unboxed(builder, builder.load(x), k) for x, k in zip(given, kinds, strict=True)]
    thread = _python(builder, "PyEval_SaveThread", _OBJECT)
    write(Code(builder), *arguments, **constants)
    _python(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    none = type_of(INDEX)(id(None)).inttoptr(_OBJECT)
    _python(builder, "Py_IncRef", ir.VoidType(), none)
    builder.ret(none)
    definition = _MethodDef(write.__name__.encode(), address_of(function), _FASTCALL, None)
    return _new_builtin(ctypes.addressof(definition), definition, None)  # which keeps it alive


def _unboxed(builder: Any, x: Any, kind: Any) -> Any:
    if isinstance(kind, tuple):
        item = partial(_python, builder, "PyTuple_GetItem", _OBJECT, x)
        return tuple(_unboxed(builder, item(type_of(INDEX)(i)), k) for i, k in enumerate(kind))
    if isinstance(kind, str):  # an array's first field is its address
        field, dtype = builder.gep(x, [type_of(INDEX)(object.__basicsize__)]), np.dtype(kind)
        address = type_of(Pointer.stored(dtype)).as_pointer()
        return Pointer(builder, builder.load(builder.bitcast(field, address.as_pointer())), dtype)
    if kind is type(None):
        return None
    name, dtype = {int: "PyLong_AsLongLong", float: "PyFloat_AsDouble"}[kind], np.dtype(kind)
    return Value(builder, _python(builder, name, type_of(dtype), x), dtype)


def _python(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call a function of Python's C interface."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    type_ = ir.FunctionType(result, [x.type for x in operands]).as_pointer()
    return builder.call(builder.inttoptr(type_of(INDEX)(address), type_), operands)
