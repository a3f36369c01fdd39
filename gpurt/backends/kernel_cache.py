"""Let CuPy work where its cache of compiled kernels cannot be written."""

from __future__ import annotations

import os
from pathlib import Path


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
