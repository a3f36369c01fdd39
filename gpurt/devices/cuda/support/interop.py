"""Take in other libraries' GPU arrays without copying them."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from gpurt import dtypes
from gpurt.devices.cuda.support import current
from gpurt.devices.cuda.support.gpu import Gpu
from gpurt.devices.cuda.support.namespace import CudaNamespace
from gpurt.errors import InputError


def _view(value: Any, dtype: np.dtype | None) -> Any:
    """A CuPy view, ordered on the current stream after the producer's work on it."""
    if not isinstance(value, cupy.ndarray):
        value = cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)
    if dtype is None or (source := value.dtype) == dtype:
        return value
    # Values on a GPU cannot be looked at without waiting, so their dtype must always fit.
    wide, kind = dtypes.storage(source), dtypes.storage(dtype).kind
    if dtype == dtypes.STRING or dtypes.is_narrow(dtype) or not dtypes.is_convertible(wide, dtype):
        raise InputError(f"got {source} on the GPU")
    if kind in "iu" and not np.can_cast(wide, dtype):
        raise InputError(f"got {source} on the GPU, whose values may not fit")
    return value


def adopt(gpu: Gpu, value: Any, dtype: np.dtype | None = None, widen: bool = True) -> Any:
    """For a GPU session. Without `dtype`, the array keeps its own."""
    ready = type(value) is cupy.ndarray and value.data.device_id == gpu.index
    if ready and dtype is value.dtype and dtype.isbuiltin == 1:
        return value
    with gpu.selected():
        at = value.__dlpack_device__()[1] if hasattr(value, "__dlpack_device__") else gpu.index
        if at != gpu.index:
            raise InputError(f"it is on cuda:{at}, and the session is on cuda:{gpu.index}")
        array = _view(value, dtype)
        dtype = dtypes.storage(array.dtype if dtype is None else dtype)
        if array.dtype == dtype or not widen:
            return array
        if dtypes.is_narrow(array.dtype):
            array = array.astype(dtypes.storage(array.dtype))
        xp = CudaNamespace()
        return xp.kernels.elementwise.astype(xp, array, dtype)


def bring_to_host(value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """For a CPU session."""
    says_where = hasattr(value, "__dlpack_device__")
    at = value.__dlpack_device__()[1] if says_where else cupy.cuda.runtime.getDevice()
    with current.device(at), np.errstate(all="ignore"):
        array = _view(value, dtype).get()
        return array.astype(dtypes.storage(array.dtype if dtype is None else dtype), copy=False)
