"""The one way that loops are compiled for the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk if possible.

    Parallelism comes from `xp.parallel`: Numba's own thread layers are unsafe under either
    threads or fork.
    """
    if function is None:
        return partial(jit, **options)
    compiled = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


# For a function that only compiled code calls. It compiles sooner, and is cached in its callers.
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]
