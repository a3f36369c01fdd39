"""The C library's functions of doubles, which compiled loops call. numpy's differ in a last bit."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gpurt.devices import Array


def _apply(name: str, x: Array) -> Array:
    y = getattr(np, name)(x)
    usual = np.isfinite(y)  # `math` raises for the others
    y[usual] = list(map(getattr(math, name), x[usual].tolist()))
    return y


exp, expm1, log, log1p = (partial(_apply, name) for name in ("exp", "expm1", "log", "log1p"))
