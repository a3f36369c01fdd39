"""Counters by which the threads of `threads.share` divide up a compiled loop, without the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from gpurt.devices import Array
from gpurt.devices.cpu.support.jit import inner
from gpurt.devices.cpu.support.llvm import intrinsic

TYPE = types.int64[::1]

_TAKEN, _FINISHED = range(2)
_SPINS = 1 << 16  # a few hundred microseconds; a helper that takes longer may have lost its core


def new() -> Array:
    return np.zeros(2, np.int64)


@intrinsic(types.int64(TYPE, types.intp, types.int64))
def _fetch_and_add(builder: Any, counters: Any, index: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(counters, [index]), amount, "seq_cst")


@inner
def take(counters: Array) -> int:
    """The number of a piece that no other thread has. It may be past the last."""
    return _fetch_and_add(counters, _TAKEN, 1)


@inner
def finish(counters: Array) -> None:
    _fetch_and_add(counters, _FINISHED, 1)


@inner
def wait_briefly(counters: Array, pieces: int) -> bool:
    """Whether all the pieces are finished, or will be within a moment."""
    spins = 0
    while spins < _SPINS and _fetch_and_add(counters, _FINISHED, 0) < pieces:
        spins += 1
    return spins < _SPINS
