"""Choose the device for a session, and say why when it is not the GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.lib import NumpyVersion

from gpurt.backends.kernel_cache import allow_full_disk, allow_read_only_home
from gpurt.errors import DeviceError, InputError

if TYPE_CHECKING:
    from gpurt.backends.cuda.gpu import Gpu

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
_NO_DRIVER, _NO_GPU = "no NVIDIA driver was found", "the NVIDIA driver reports no GPU"
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # CUresult
_CAPABILITY = 75, 76  # CUdevice_attribute: the compute capability's major and minor
OLDEST_CUPY = "14.2"


@dataclass(frozen=True)
class Choice:
    name: str  # "cpu" or "cuda:N"
    gpu: Gpu | None = None
    fallback_reason: str | None = None


def requested(device: str | None, providers: Any = None, provider_options: Any = None) -> str:
    """What the caller asks for: "auto", "cpu", "cuda" or "cuda:N", and "auto:N" by providers."""
    implied = _from_providers(providers, provider_options) if providers else "auto"
    implied_kind, _, implied_index = implied.partition(":")
    if device is None and implied_kind != "auto":
        return implied
    origin, asked = "device", device
    if asked is None:
        origin, asked = "GPURT_DEVICE", os.environ.get("GPURT_DEVICE") or "auto"
    if not isinstance(asked, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", asked):
        raise InputError(f"{origin} is {asked!r}, expected 'auto', 'cpu', 'cuda' or 'cuda:N'")
    kind, _, index = asked.partition(":")
    other_gpu = device and index and implied_index and int(index) != int(implied_index)
    if implied_kind not in (kind, "auto") or other_gpu:
        raise InputError(f"device={device!r} conflicts with providers={providers!r}")
    return f"{kind}:{implied_index}" if implied_index and kind != "cpu" else asked


def _from_providers(providers: Any, provider_options: Any) -> str:
    options = _options_by_provider(providers, provider_options)
    known = [name for name in options if name in (CPU_PROVIDER, CUDA_PROVIDER)]
    if not known:
        offered = f"{CUDA_PROVIDER} and {CPU_PROVIDER}"
        raise InputError(f"providers are {list(options)}, but gpurt has only {offered}")
    if known[0] == CPU_PROVIDER:
        return "cpu"
    kind, index = "auto" if CPU_PROVIDER in known else "cuda", options[known[0]].get("device_id")
    if index is not None and not re.fullmatch("[0-9]{1,4}", str(index)):
        raise InputError(f"device_id is {index!r}, expected the number of a GPU")
    return kind if index is None else f"{kind}:{index}"


def _options_by_provider(providers: Any, provider_options: Any) -> dict[str, Mapping[str, Any]]:
    """onnxruntime takes a provider's options either in a pair with its name or in a second list."""
    entries = providers if isinstance(providers, list | tuple) else [providers]
    listed = provider_options or [{}] * len(entries)
    if not isinstance(listed, list | tuple) or len(listed) != len(entries):
        raise InputError(f"provider_options is {listed!r}, expected one dict for each provider")
    options: dict[str, Mapping[str, Any]] = {}
    for entry, separate in zip(entries, listed, strict=True):
        match (entry, separate) if isinstance(entry, str) else entry:
            case str(name), Mapping() as own:
                options.setdefault(name, own)
            case malformed:
                raise InputError(f"a provider is {malformed!r}, expected a name and a dict")
    return options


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
        _check_gpu(index)
        allow_full_disk()

        from gpurt.backends.cuda.gpu import Gpu

        return Gpu(index)
    except Exception as error:  # a broken CUDA install fails in every way there is
        raise DeviceError(_diagnosis(error)) from error


def _check_gpu(index: int) -> None:
    """What can be checked without taking any of the GPU's memory. It does start CUDA."""
    allow_read_only_home()
    import cupy

    runtime = cupy.cuda.runtime
    if NumpyVersion(cupy.__version__) < f"{OLDEST_CUPY}.0":
        raise ImportError(f"it is version {cupy.__version__}, and gpurt needs {OLDEST_CUPY}")
    if index >= (count := runtime.getDeviceCount()):
        raise DeviceError(f"there is no GPU {index}: this machine has {count}")
    major, minor = (runtime.deviceGetAttribute(which, index) for which in _CAPABILITY)
    if major < 7:  # the kernels take `__grid_constant__` parameters, which came with Volta
        reason = f"its compute capability is {major}.{minor}, and gpurt needs 7.0"
        raise DeviceError(f"GPU {index} is too old: {reason}")


def _diagnosis(error: Exception) -> str:
    if "cudaErrorInitializationError" in str(error):
        return f"CUDA did not start ({error}); if this process was forked, use the 'spawn' method"
    if absent := why_no_gpu():
        return absent
    if "cudaErrorNoDevice" in str(error):
        return _NO_GPU
    if isinstance(error, DeviceError) and (error.__cause__ is None or "memory" in str(error)):
        return str(error)  # no install would help
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"there is an NVIDIA driver, but CuPy is not installed; {remedy()}"
    cause = " ".join(str(error).split())[:300]
    return f"there is an NVIDIA driver, but CuPy does not work ({cause}); {remedy()}"


def why_no_gpu() -> str | None:
    """Why no software could use a GPU here. The driver is asked unless CuPy has found one."""
    with contextlib.suppress(Exception):
        if sys.modules["cupy"].cuda.runtime.getDeviceCount():
            return None
    if _driver() is None:
        return _NO_DRIVER
    return _NO_GPU if _call_driver("cuInit", 0) in (_STUB_LIBRARY, _NO_DEVICE) else None


def _driver() -> ctypes.CDLL | None:
    try:
        return _load("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


_load = functools.cache(ctypes.CDLL)


def _call_driver(function: str, *arguments: Any) -> int | None:
    """The status that a driver function returns, or None if there is no such function."""
    call = getattr(_driver(), function, None)
    return call(*arguments) if call else None


def _ask_driver(function: str, *arguments: int) -> int | None:
    """The positive number that a driver function writes to its first argument, if it does."""
    answer = ctypes.c_int()
    status = _call_driver(function, ctypes.pointer(answer), *arguments)
    return answer.value if status == 0 and answer.value > 0 else None


def has_context(gpu: int) -> bool:
    """Whether this process has used a GPU. Asking does not start CUDA."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    _call_driver("cuDevicePrimaryCtxGetState", gpu, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA version that the installed driver supports, if it can say."""
    version = _ask_driver("cuDriverGetVersion")
    return (version // 1000, version % 1000 // 10) if version else None


def _cuda_major() -> int:
    """The CUDA to install. 13 needs a new driver, and has dropped the GPUs before Turing."""
    _call_driver("cuInit", 0)
    major, minor = (_ask_driver("cuDeviceGetAttribute", which, 0) for which in _CAPABILITY)
    old_gpu = major is not None and (major, minor or 0) < (7, 5)
    return 12 if old_gpu or (driver_version() or (13, 0)) < (13, 0) else 13


def installed_cupys() -> list[str]:
    """The installed builds of CuPy. They share their files, so two at once break each other."""
    from importlib import metadata

    builds = ["cupy", *(f"cupy-cuda{major}x" for major in (11, 12, 13))]
    return [build for build in builds if any(metadata.distributions(name=build))]


def install_command() -> str:
    """The command that brings CuPy and the CUDA libraries for this machine's driver."""
    build, present = f"cupy-cuda{_cuda_major()}x", installed_cupys()
    clear = "" if present in ([], [build]) else f"pip uninstall -y {' '.join(present)} && "
    return f'{clear}pip install "{build}[ctk]>={OLDEST_CUPY}"'


def remedy() -> str:
    """What to do about a CuPy or a CUDA library that is missing or broken."""
    too_old = (driver_version() or (12, 0)) < (12, 0)
    first = "update the driver to one for CUDA 12 or later, then " if too_old else ""
    return f"{first}run `{install_command()}`"


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def get_available_providers() -> list[str]:
    """The providers that work here, best first. Asking does not start CUDA in this process."""
    with contextlib.suppress(Exception):  # a broken CUDA install fails in every way there is
        allow_read_only_home()
        import cupy  # noqa: F401

        if not Path(sys.executable or "").name.lower().startswith("python"):  # frozen, or embedded
            _check_gpu(0)
        elif _driver() is None or not _passes_elsewhere(os.environ.get("CUDA_VISIBLE_DEVICES")):
            return [CPU_PROVIDER]
        return [CUDA_PROVIDER, CPU_PROVIDER]
    return [CPU_PROVIDER]


@functools.cache
def _passes_elsewhere(visible: str | None) -> bool:
    """Check GPU 0 in another process: one that has started CUDA cannot fork workers that use it."""
    script = "import cupy, gpurt; gpurt.devices._check_gpu(0); cupy.cuda.nvrtc.getVersion()"
    command = [sys.executable, "-P", "-c", script]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return not subprocess.run(command, env=environment, capture_output=True).returncode


def get_device() -> str:
    """The kind of the best device that works here: "GPU" or "CPU"."""
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"
