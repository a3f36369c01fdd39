"""The CPU: numpy, and Numba for the loops that numpy cannot vectorise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.protocols import Kernels
from gpurt.errors import InputError


class CpuNamespace(Namespace):
    kernels = Kernels(__name__)

    def __init__(self, threads: int = 1, allow_tf32: bool = False) -> None:
        super().__init__(np, threads, allow_tf32)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        y = x.reshape(shape)
        if tape.recording() and not np.may_share_memory(x, y):
            return layouts.contiguous(self, x).reshape(shape)
        return y

    def upload(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def require(self, condition: Array, message: str) -> None:
        if not np.all(condition):
            raise InputError(message)
