"""Find the CUDA sources, from a wheel, an editable install or a bare checkout."""

from __future__ import annotations

import functools
import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[3]
_INSTALLED = _PACKAGE / "kernels_cuda"
FOLDER = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "kernels_cuda"

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@functools.cache
def read(file: str) -> str:
    """A source with our headers pasted in, so that CuPy's cache notices when one changes."""
    return _INCLUDE.sub(lambda match: read(match[1]), (FOLDER / file).read_text(encoding="utf-8"))
