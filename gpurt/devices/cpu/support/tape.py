"""How a kernel lets its work be replayed: it allocates by `empty`, and computes by `run`.

A replay repeats those calls on the same arrays, and none of the Python around them, which may
therefore depend on shapes, strides and dtypes but not on elements. Scratch arrays are shared with
other steps, so even their zeros must be written by a call. See `executor/recording.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Call = tuple[Callable[..., Any], tuple[Any, ...]]

_LINE, _LARGE = 64, 32 << 10  # bytes


class Tape(NamedTuple):
    allocate: Callable[[int], np.ndarray]  # so many bytes
    calls: list[Call]


_current = ContextVar[Tape | None]("tape", default=None)


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """A contiguous array for a result or for scratch."""
    if (tape := _current.get()) is None or np.dtype(dtype).hasobject:
        return np.empty(shape, dtype)
    size = math.prod(shape) if isinstance(shape, Sequence) else shape
    return tape.allocate(size * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def aligned(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """As `empty`, but a large array starts on a cache line even when nothing is recorded."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes < _LARGE or recording():
        return empty(shape, dtype)
    room = np.empty(nbytes + _LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _LINE)


def run(function: Callable[..., Any], *arguments: Any) -> None:
    """Make a call now, and again in each replay.

    Each array in `arguments`, or in tuples there, is a view of an input, of an `empty` or of a
    `fixed` table. Any other keeps the step off the tape. What `function` holds is not looked at.
    """
    if (tape := _current.get()) is None:
        function(*arguments)
    else:
        tape.calls.append((function, arguments))
        onto(None, function, *arguments)


def contiguous(x: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """`x` in C order and perhaps as another dtype, copied only if need be."""
    if x.flags.c_contiguous and (dtype is None or x.dtype == dtype):
        return x
    copy = empty(x.shape, x.dtype if dtype is None else dtype)
    run(copy.__setitem__, ..., x)
    return copy


def fixed(table: np.ndarray) -> np.ndarray:
    """Promise that a table never changes, by making it and its owner read-only."""
    owner(table).flags.writeable = table.flags.writeable = False
    return table


def recording() -> bool:
    """Whether the calls made now are going to be replayed."""
    return _current.get() is not None


def onto(tape: Tape | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Make a call whose kernels write to `tape`."""
    token = _current.set(tape)
    try:
        return function(*arguments)
    finally:
        _current.reset(token)


def owner(x: np.ndarray) -> np.ndarray:
    """The first array in a chain of views."""
    base: Any = x
    while (base := getattr(base, "base", None)) is not None:  # `as_strided` puts no array between
        x = base if isinstance(base, np.ndarray) else x
    return x
