"""Let CuPy work where its cache of compiled kernels cannot be written."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def allow_read_only_home() -> None:
    """Call before importing CuPy, which fails if it cannot create or write its cache folder.

    Kernels are then compiled anew in each process.
    """
    # Unlike pathlib's, these two do not raise where there is no home, or no right to look in it.
    default = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or default).absolute()
    existing = next(filter(os.path.exists, (folder, *folder.parents)))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = existing.anchor  # never used, but it has to exist


def allow_full_disk() -> None:
    """Call after importing CuPy, which fails a kernel whose cache file it cannot read or write."""
    from cupy.cuda import compiler

    with suppress(AttributeError):  # this is private to CuPy, and we can run without it
        if not isinstance(backend := compiler._kernel_cache_backend, _Forgiving):
            compiler._set_kernel_cache_backend(_Forgiving(backend))


class _Forgiving:
    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def load(self, *arguments: Any) -> bytes | None:
        with suppress(OSError):
            return self._backend.load(*arguments)
        return None

    def save(self, *arguments: Any) -> None:
        with suppress(OSError):
            self._backend.save(*arguments)
