"""Normalisation of rows in one kernel, with the additions before it and the scaling after it."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type
from gpurt.devices.cuda.support.rows import launch_rows
from gpurt.devices.normalization import Normalization, Normalized
from gpurt.limits import REMEMBERED


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    (rows, length), dtype = x.shape, x.dtype
    name, settings = _settings(dtype, how.groups, how.span, how.epsilon, how.centered)
    y, sums = cupy.ndarray(x.shape, dtype), cupy.ndarray(x.shape, dtype) if how.keep_sums else None
    statistics: list[Any] = [None, None]
    if how.keep_statistics:
        real = np.promote_types(dtype, np.float32)
        statistics = [cupy.full(rows, np.nan, real) for _ in statistics]
    given = [
        a if a is None or (a.flags.c_contiguous and a.dtype == dtype) else a.astype(dtype, "C")
        for a in (x, how.bias, how.residual, how.scale, how.shift)
    ]
    launch_rows("normalize.cu", name, rows, length, *settings, *given, y, sums, *statistics)
    return Normalized(y, sums, *statistics)


@functools.lru_cache(REMEMBERED)
def _settings(
    dtype: np.dtype, groups: int, span: int, epsilon: float, centered: bool
) -> tuple[str, tuple[Any, ...]]:
    """The kernel's name, and its arguments between the sizes and the arrays."""
    name = f"normalize<{c_type(dtype)}, {str(span > 1 or groups > 1).lower()}>"
    return name, (np.int64(groups), np.int64(span), np.float64(epsilon), np.bool_(centered))
