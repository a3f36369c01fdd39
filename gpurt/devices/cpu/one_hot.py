"""OneHot's fill and scatter on the CPU."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array, Namespace


def scatter(
    xp: Namespace, indices: Array, depth: int, axis: int, values: Array, lowest: int
) -> Array:
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    inner = math.prod(indices.shape[axis:])
    is_zero = values.dtype != object and not any(values[:1].tobytes())
    out = np.zeros(shape, values.dtype) if is_zero else np.full(shape, values[:1], values.dtype)
    flat = indices.reshape(-1).astype(np.int64, copy=False)
    at = np.flatnonzero((flat >= lowest) & (flat < depth))
    if at.size:
        out.reshape(-1, depth, inner)[at // inner, flat[at], at % inner] = values[1:]
    return out
