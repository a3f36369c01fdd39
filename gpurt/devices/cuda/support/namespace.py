"""The array namespace of the GPU. Only CUDA sessions import this module."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from gpurt.devices import ARRAY_TYPES, Array, Namespace
from gpurt.devices.cuda.support import streams
from gpurt.devices.cuda.support.launch import launch_flat
from gpurt.devices.cuda.support.streams import error_flag
from gpurt.devices.protocols import Kernels

_MAX_ELEMENTS = 1 << 56

ARRAY_TYPES.add(cupy.ndarray)


def check_size(shape: Sequence[int]) -> None:
    """CuPy lets the size of an absurd shape wrap around, and allocates what little is left."""
    if math.prod(map(int, filter(None, shape))) > _MAX_ELEMENTS:
        raise ValueError(f"an array of shape {[*map(int, shape)]} is too big")


def _bounded(allocate: Callable[..., Array]) -> Any:
    def checked(shape: Any, *arguments: Any, **options: Any) -> Array:
        check_size(shape if type(shape) in (tuple, list) else np.ravel(shape).tolist())
        return allocate(shape, *arguments, **options)

    return checked


class CudaNamespace(Namespace):
    kernels = Kernels("gpurt.devices.cuda")
    reshape = staticmethod(cupy.ndarray.reshape)

    def __init__(self, threads: int = 1, allow_tf32: bool = False) -> None:
        super().__init__(cupy, threads, allow_tf32)
        self.empty, self.zeros = _bounded(cupy.empty), _bounded(cupy.zeros)
        self.ones, self.full = _bounded(cupy.ones), _bounded(cupy.full)

    def upload(self, array: np.ndarray) -> Array:
        return streams.current().upload([array])[0]

    def to_host(self, array: Array) -> np.ndarray:
        return streams.current().download([array])[0]

    def require(self, condition: Array, message: str) -> None:
        condition = cupy.ascontiguousarray(condition, dtype=bool)
        flag = error_flag(self, message)
        launch_flat("status.cu", "require_all", condition.size, condition, *flag)
