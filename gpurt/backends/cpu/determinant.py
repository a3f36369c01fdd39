"""Determinants through LAPACK."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cpu.blas import single_thread


def determinants(xp: Namespace, matrices: Array) -> Array:
    """Of a contiguous stack of float64 matrices, which may be overwritten."""
    with single_thread:
        return np.linalg.det(matrices)
