"""Read large arrays of Python strings without the interpreter.

These loops keep the GIL, so that no other thread can free a string under them. They do the least
that needs it, and leave the searching to loops that let it go.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu import vocabulary
from gpurt.devices.cpu.support.jit import jit_as
from gpurt.graph import frozen
from gpurt.ml.vocabulary import Strings, Vocabulary

_SPAN_BYTES = 1 << 19  # for the strings of one task, which stay in the cache until they are found
_POINTER, _SIZE = types.uintp, types.intp
_ADDRESSES = types.Array(_POINTER, 1, "A", readonly=True)

# From Python's stable ABI. The first two set an exception where they fail.
_length: Any = types.ExternalFunction("PyUnicode_GetLength", _SIZE(_POINTER))
_utf8: Any = types.ExternalFunction("PyUnicode_AsUTF8AndSize", _POINTER(_POINTER, _POINTER))
_clear_error: Any = types.ExternalFunction("PyErr_Clear", types.void())
_memcpy: Any = types.ExternalFunction("memcpy", _POINTER(_POINTER, _POINTER, _SIZE))


def are_strings(objects: np.ndarray) -> bool:
    return _are_strings(_addresses(objects))


def encoder(
    xp: Namespace, known: Vocabulary, slowly: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """From strings to their codes. `slowly` takes those with surrogates, which UTF-8 lacks."""
    search = vocabulary.prepare(xp, known)
    most_bytes = int(np.diff(known.keys.offsets).max(initial=0)) + 1  # tells any string from a key
    span = max(_SPAN_BYTES // most_bytes, 1)

    def encode(objects: np.ndarray) -> np.ndarray:
        flat, codes = objects.reshape(-1), np.empty(objects.size, np.int32)

        def task(i: int) -> None:
            part, out = flat[i * span : (i + 1) * span], codes[i * span : (i + 1) * span]
            offsets = np.empty(len(part) + 1, np.int64)
            data = np.empty(len(part) * most_bytes, np.uint8)
            if _copy(_addresses(part), most_bytes, offsets, data):
                search(Strings(frozen(offsets), frozen(data)), out)
            else:
                out[:] = slowly(part)

        xp.parallel(task, -(-len(flat) // span))
        return codes.reshape(objects.shape)

    return encode


def _addresses(objects: np.ndarray) -> np.ndarray:
    """A flat view of an object array as numbers, which `view` refuses to make."""
    flat, word = frozen(objects.reshape(-1)), np.dtype(np.uintp)
    interface = flat.__array_interface__ | {"typestr": word.str, "descr": word.descr}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=flat))


@jit_as(_ADDRESSES, nogil=False)
def _are_strings(addresses: Any) -> bool:
    for address in addresses:
        if not address or _length(address) < 0:
            _clear_error()
            return False
    return True


@jit_as(_ADDRESSES, _SIZE, types.int64[::1], types.uint8[::1], nogil=False)
def _copy(addresses: Any, most_bytes: int, offsets: Any, data: Any) -> bool:
    size, offsets[0] = np.empty(1, np.intp), 0
    for i in range(len(addresses)):
        start = _utf8(addresses[i], size.ctypes.data)
        if start == 0:
            _clear_error()
            return False
        kept = min(size[0], most_bytes)
        _memcpy(data.ctypes.data + np.uintp(offsets[i]), start, kept)
        offsets[i + 1] = offsets[i] + kept
    return True
