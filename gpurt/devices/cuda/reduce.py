"""Reduce the middle axis of `[outer, length, inner]`, which is not empty, to `[outer, inner]`.

CuPy's reductions take seconds to compile, flush subnormals, and treat NaN by whichever library
they pick.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.arguments import struct
from gpurt.devices.cuda.support.launch import BLOCK, blocks_for, c_type, kernel

REDUCERS = {"add": "Sum", "mul": "Product", "max": "Max", "min": "Min"}  # in reducers.cuh

_STATE_BYTES = 16  # the largest
_BUSY = 1 << 17  # threads that fill a GPU
_LONG_SHARE = 256  # elements for one thread, above which a second launch pays


def fold(xp: Namespace, x: Array, how: str) -> Array:
    element = c_type(x.dtype)
    name = f"Mean<{element}>" if how == "mean" else f"Fold<{REDUCERS[how]}, {element}>"
    return _reduce(xp, x, name, x.dtype)


def position(xp: Namespace, x: Array, how: str, last: bool) -> Array:
    name = f"Position<{REDUCERS[how]}, {c_type(x.dtype)}, {str(last).lower()}>"
    return _reduce(xp, x, name, np.int64)


def _reduce(xp: Namespace, x: Array, name: str, dtype: Any) -> Array:
    outer, length, inner = x.shape
    if inner == 1 < outer and x.strides[0] == x.itemsize:  # the channels of a channels-last image
        return _reduce(xp, x.transpose(2, 1, 0), name, dtype).reshape(outer, 1)
    out = xp.empty((outer, inner), dtype)

    def launch(count: int, strides: list[int], pieces: int, *arrays: Array | None) -> None:
        lanes = _lanes(count, inner)
        layout = struct(outer, count, inner, *strides, pieces, lanes, length)  # as in reduce.cu
        grid = blocks_for(out.size * pieces, BLOCK // lanes)
        kernel("reduce.cu", f"reduce<{name}>")((grid,), (BLOCK,), (layout, *arrays, out))

    strides, lanes = [stride // x.itemsize for stride in x.strides], _lanes(length, inner)
    share = length // lanes
    pieces = min(_BUSY // (out.size * lanes), share // 16) if share > _LONG_SHARE else 1
    if pieces > 1:
        states = xp.empty(out.size * pieces * _STATE_BYTES, np.uint8)
        launch(length, strides, pieces, x, None, states)
        launch(pieces, [pieces * inner, inner, 1], 1, None, states, None)
    else:
        launch(length, strides, 1, x, None, None)
    return out


def _lanes(length: int, inner: int) -> int:
    """Threads for one result: each has 8 elements or more, and a warp still reads whole lines."""
    most = min(max(length // 8, 1), BLOCK // min(inner, 32))
    return 1 << (most.bit_length() - 1)
