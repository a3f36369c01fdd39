"""The one way that loops are compiled for the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk if possible.

    Parallelism comes from `xp.parallel`: Numba's own thread layers are unsafe under either
    threads or fork.
    """
    if function is None:
        return partial(jit, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled
