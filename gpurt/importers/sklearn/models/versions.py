"""For the few meanings that changed between releases without a trace in the fitted object."""

from __future__ import annotations

import re
import sys


def release() -> tuple[int, ...]:
    """Of the scikit-learn whose object is being described, such as `(1, 9)`."""
    return tuple(map(int, re.findall(r"\d+", sys.modules["sklearn"].__version__)[:2]))
