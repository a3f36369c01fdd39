"""The CPU: numpy, and Numba for the loops that numpy cannot vectorise."""

from __future__ import annotations

from types import ModuleType
from typing import ClassVar

import numpy as np

from gpurt.backends import Array, Kernels, Namespace
from gpurt.errors import InputError


class CpuNamespace(Namespace):
    library: ClassVar[ModuleType] = np
    kernels = Kernels(__name__)

    def upload(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def require(self, condition: Array, message: str) -> None:
        if not np.all(condition):
            raise InputError(message)
