"""Determinants through LAPACK."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.blas import single_thread


def determinants(xp: Namespace, matrices: Array) -> Array:
    with single_thread:
        return np.linalg.det(matrices)
