"""Rounding to the narrow types, whose values stay in their storage dtype."""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.backends import Array, Namespace


def round_to(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    """`x` rounded to the nearest value of `dtype`."""
    return xp.upload(dtypes.widen(xp.to_host(x).astype(dtype)))
