"""Normalisation of rows in one kernel, with the additions before it and the scaling after it."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type
from gpurt.devices.cuda.support.rows import launch_rows, packed
from gpurt.devices.normalization import Normalization, Normalized


def normalize(xp: Namespace, x: Array, how: Normalization) -> Normalized:
    rows, length = x.shape
    real = np.promote_types(x.dtype, np.float32)
    result = Normalized(
        cupy.empty(x.shape, x.dtype),
        cupy.empty(x.shape, x.dtype) if how.keep_sums else None,
        *(cupy.full(rows, np.nan, real) if how.keep_statistics else None for _ in range(2)),
    )
    by_channel = how.span > 1 or how.groups > 1
    name = f"normalize<{c_type(x.dtype)}, {str(by_channel).lower()}>"
    channels = np.int64(how.groups), np.int64(how.span)
    rules = np.float64(how.epsilon), np.bool_(how.centered)
    given = (packed(array, x.dtype) for array in (x, how.bias, how.residual, how.scale, how.shift))
    launch_rows("normalize.cu", name, rows, length, *channels, *rules, *given, *result)
    return result
