"""Softmax along the middle one of three axes."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def softmax(xp: Namespace, x: Array, log: bool = False) -> Array:
    y = x.astype(np.promote_types(x.dtype, np.float32))
    y -= y.max(axis=1, keepdims=True, initial=-np.inf)
    if log:
        y -= np.logaddexp.reduce(y, axis=1, dtype=np.float64, keepdims=True)
    else:
        y /= np.exp(y, out=y).sum(axis=1, dtype=np.float64, keepdims=True).astype(y.dtype)
    return y.astype(x.dtype, copy=False)
