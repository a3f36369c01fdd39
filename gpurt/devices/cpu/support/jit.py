"""The one way that loops are compiled for the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.codegen import get_host_cpu_features

from gpurt.devices import background
from gpurt.devices.cpu.support.disk_cache import Cache

HAS_AVX512 = "+avx512f" in get_host_cpu_features().split(",")

# Numba checks signed indices for wrap-around, which is slow.
u32: Any = np.uint32
u64: Any = np.uint64

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Checkpoints(event.Listener):
    """Between two of the compiler's passes, a job in the background can be held or stopped."""

    def on_start(self, _: object) -> None:
        background.checkpoint()

    def on_end(self, _: object) -> None:
        pass


event.register("numba:run_pass", _Checkpoints())


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk if possible.

    Parallelism comes from `xp.parallel`: Numba's own thread layers are unsafe under either
    threads or fork.
    """
    if function is None:
        return partial(jit, **options)
    compiled = numba.njit(**{"nogil": True, **_OPTIONS, **options})(function)
    with contextlib.suppress(RuntimeError, OSError):  # no folder is writable
        compiled._cache = Cache(function)
    return compiled


def jit_as(*signature: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `jit`, but at once and for these types alone, so that arrays of any layout share it."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = jit(function, **options)
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled

    return decorate


def flat(x: np.ndarray | None, dtype: np.dtype | None = None) -> np.ndarray:
    """A flat read-only array, empty for None, so that Numba compiles one form of each loop."""
    view = np.empty(0, dtype) if x is None else np.ascontiguousarray(x, dtype).reshape(-1)
    view.flags.writeable = False
    return view


# For a function that only compiled code calls. It compiles sooner, and is cached in its callers.
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]
