"""The one way that loops are compiled for the CPU."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core.codegen import get_host_cpu_features

HAS_AVX512 = "+avx512f" in get_host_cpu_features().split(",")

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk if possible.

    Parallelism comes from `xp.parallel`: Numba's own thread layers are unsafe under either
    threads or fork.
    """
    if function is None:
        return partial(jit, **options)
    compiled = numba.njit(**{"nogil": True, **_OPTIONS, **options})(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
        # Numba watches only the function's own file, but the machine code holds its callees and
        # constants too. An upgrade that changed only those would go on running the old ones.
        index = compiled._cache._cache_file
        index._source_stamp = index._source_stamp, _digest_of_package()
    return compiled


@cache
def _digest_of_package() -> bytes:
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def jit_as(*signature: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `jit`, but at once and for these types alone, so that arrays of any layout share it."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = jit(function, **options)
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled

    return decorate


# For a function that only compiled code calls. It compiles sooner, and is cached in its callers.
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]

# For one that writes LLVM code instead. Its callers leave out the first parameter.
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic
