"""Determinants by our own elimination, so that cuSOLVER is not needed."""

from __future__ import annotations

import cupy

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.rows import launch_rows


def determinants(xp: Namespace, matrices: Array) -> Array:
    count, size, _ = matrices.shape
    results = cupy.empty(count, matrices.dtype)
    arguments = cupy.int64(size), matrices, results
    launch_rows("determinant.cu", "determinant", count, size * size, *arguments)
    return results
