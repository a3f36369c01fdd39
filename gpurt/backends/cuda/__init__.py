"""The GPU: CuPy, and the kernels in `kernels_cuda/`. Only CUDA sessions import this package."""

from __future__ import annotations

import cupy
import numpy as np

from gpurt.backends import Array, Kernels, Namespace
from gpurt.backends.cuda import lanes
from gpurt.backends.cuda.launch import launch_flat


class CudaNamespace(Namespace):
    library = cupy
    kernels = Kernels(__name__)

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
