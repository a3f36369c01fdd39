"""The GPU: CuPy, and the kernels in `kernels_cuda/`. Only CUDA sessions import this package."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpurt.backends import Array, Kernels, Namespace
from gpurt.backends.cuda import lanes
from gpurt.backends.cuda.launch import launch_flat

_MAX_ELEMENTS = 1 << 56


def _bounded(allocate: Callable[..., Array]) -> Any:
    """CuPy lets the size of an absurd shape wrap around, and allocates what little is left."""

    def checked(shape: Any, *arguments: Any, **options: Any) -> Array:
        lengths = shape if isinstance(shape, tuple | list) else np.ravel(shape)
        if math.prod(int(length) or 1 for length in lengths) > _MAX_ELEMENTS:
            raise ValueError(f"an array of shape {[*map(int, lengths)]} is too big")
        return allocate(shape, *arguments, **options)

    return staticmethod(checked)


class CudaNamespace(Namespace):
    library = cupy
    kernels = Kernels(__name__)
    empty, zeros, ones, full = map(_bounded, (cupy.empty, cupy.zeros, cupy.ones, cupy.full))

    def upload(self, array: np.ndarray) -> Array:
        return lanes.current().upload([array])[0]

    def to_host(self, array: Array) -> np.ndarray:
        return lanes.current().download([array])[0]

    def require(self, condition: Array, message: str) -> None:
        condition = cupy.ascontiguousarray(condition, dtype=bool)
        launch_flat("status.cu", "require_all", condition.size, condition, *self.alarm(message))

    def alarm(self, message: str) -> tuple[Array, np.int32]:
        """The two arguments with which a kernel can fail the run; see `raise_alarm`."""
        return lanes.current().alarm(f"{self.label}: {message}")
