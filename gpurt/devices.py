"""Choose the device for a session, and say why when it is not the GPU."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpurt.errors import DeviceError, InputError

if TYPE_CHECKING:
    from gpurt.backends.cuda.gpu import Gpu

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
_NO_DRIVER, _NO_GPU = "no NVIDIA driver was found", "the NVIDIA driver reports no GPU"


@dataclass(frozen=True)
class Choice:
    name: str  # "cpu" or "cuda:N"
    gpu: Gpu | None = None
    fallback_reason: str | None = None


def requested(device: str | None, providers: Any = None, provider_options: Any = None) -> str:
    """What the caller asks for: "auto", "cpu", "cuda" or "cuda:N", and "auto:N" by providers."""
    implied = _from_providers(providers, provider_options) if providers else None
    if device is None and implied is not None and implied != "auto":
        return implied
    origin, asked = "device", device
    if asked is None:
        origin, asked = "GPURT_DEVICE", os.environ.get("GPURT_DEVICE") or "auto"
    if not isinstance(asked, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", asked):
        raise InputError(f"{origin} is {asked!r}, expected 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if implied is None or implied == "auto":
        return asked
    (kind, _, index), (implied_kind, _, implied_index) = (
        asked.partition(":"),
        implied.partition(":"),
    )
    if implied_kind not in (kind, "auto") or (index and implied_index and index != implied_index):
        raise InputError(f"device={device!r} conflicts with providers={providers!r}")
    return f"{kind}:{implied_index}" if implied_index and kind != "cpu" else asked


def _from_providers(providers: Sequence[Any], provider_options: Sequence[Any] | None) -> str:
    options: dict[str, Any] = {}
    for i, entry in enumerate([providers] if isinstance(providers, str) else providers):
        name, own = (entry, None) if isinstance(entry, str) else entry
        listed = provider_options[i] if provider_options and i < len(provider_options) else None
        options.setdefault(name, own or listed or {})
    known = [name for name in options if name in (CPU_PROVIDER, CUDA_PROVIDER)]
    if not known:
        raise InputError(
            f"providers are {list(options)}; gpurt has {CUDA_PROVIDER}, {CPU_PROVIDER}"
        )
    if known[0] == CPU_PROVIDER:
        return "cpu"
    kind, index = "auto" if CPU_PROVIDER in known else "cuda", options[known[0]].get("device_id")
    if index is not None and not re.fullmatch("[0-9]{1,4}", str(index)):
        raise InputError(f"device_id is {index!r}, expected the number of a GPU")
    return kind if index is None else f"{kind}:{index}"


def choose(request: str) -> Choice:
    kind, _, index = request.partition(":")
    if kind == "cpu":
        return Choice("cpu")
    try:
        gpu = _open_gpu(int(index or 0))
    except DeviceError as error:
        if kind == "cuda":
            raise DeviceError(f"device '{request}' is not available: {error}") from error
        if str(error) not in (_NO_DRIVER, _NO_GPU):
            _warn_once(f"gpurt is running on the CPU: {error}")
        return Choice("cpu", fallback_reason=str(error))
    return Choice(f"cuda:{gpu.index}", gpu)


def _open_gpu(index: int) -> Gpu:
    try:
        import cupy

        from gpurt.backends.cuda.gpu import Gpu

        if index >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise DeviceError(f"there is no GPU {index}: this machine has {count}")
        return Gpu(index)
    except Exception as error:  # a broken CUDA install fails in every way there is
        raise DeviceError(_diagnosis(error)) from error


def _diagnosis(error: Exception) -> str:
    if "cudaErrorInitializationError" in str(error):
        return f"CUDA did not start ({error}); if this process was forked, use the 'spawn' method"
    if (driver := _driver()) is None:
        return _NO_DRIVER
    if "cudaErrorNoDevice" in str(error) or driver.cuInit(0) in (34, 100):  # a stub; no device
        return _NO_GPU
    if isinstance(error, DeviceError) and error.__cause__ is None:
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"there is an NVIDIA driver, but CuPy is not installed; run `{install_command()}`"
    cause = " ".join(str(error).split())[:300]
    return f"there is an NVIDIA driver, but CuPy does not work ({cause}); run `{install_command()}`"


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA version that the installed driver supports."""
    version = ctypes.c_int()
    if (driver := _driver()) is None or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def install_command() -> str:
    """The command that brings CuPy and the CUDA libraries for this machine's driver."""
    major = 12 if (driver_version() or (13, 0)) < (13, 0) else 13
    return f'pip install "cupy-cuda{major}x[ctk]"'


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def get_available_providers() -> list[str]:
    """The providers that work here, best first."""
    try:
        _open_gpu(0)
    except DeviceError:
        return [CPU_PROVIDER]
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """The kind of the best device that works here: "GPU" or "CPU"."""
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"
