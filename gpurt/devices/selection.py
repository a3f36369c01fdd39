"""Choose the device for a session, and say why when it is not the GPU."""

from __future__ import annotations

import contextlib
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

from gpurt.devices.cuda.support import driver
from gpurt.devices.cuda.support.kernel_cache import allow_full_disk, allow_read_only_home
from gpurt.errors import DeviceError, InputError

if TYPE_CHECKING:
    from gpurt.devices.cuda.support.gpu import Gpu

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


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
    options = options_by_provider(providers, provider_options)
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


def options_by_provider(providers: Any, provider_options: Any) -> dict[str, Mapping[str, Any]]:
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
        if str(error) not in (driver.NO_DRIVER, driver.NO_GPU):
            _warn_once(f"gpurt is running on the CPU: {error}")
        return Choice("cpu", fallback_reason=str(error))
    return Choice(f"cuda:{gpu.index}", gpu)


def _open_gpu(index: int) -> Gpu:
    try:
        _check_gpu(index)
        allow_full_disk()

        from gpurt.devices.cuda.support.gpu import Gpu

        return Gpu(index)
    except Exception as error:  # a broken CUDA install fails in every way there is
        raise DeviceError(_diagnosis(error)) from error


def _check_gpu(index: int) -> None:
    """What can be checked without taking any of the GPU's memory. It does start CUDA."""
    allow_read_only_home()
    import cupy

    runtime = cupy.cuda.runtime
    if NumpyVersion(cupy.__version__) < f"{driver.OLDEST_CUPY}.0":
        raise ImportError(f"it is version {cupy.__version__}, and gpurt needs {driver.OLDEST_CUPY}")
    if index >= (count := runtime.getDeviceCount()):
        raise DeviceError(f"there is no GPU {index}: this machine has {count}")
    major, minor = (runtime.deviceGetAttribute(which, index) for which in driver.CAPABILITY)
    if major < 7:  # the kernels take `__grid_constant__` parameters, which came with Volta
        reason = f"its compute capability is {major}.{minor}, and gpurt needs 7.0"
        raise DeviceError(f"GPU {index} is too old: {reason}")


def _diagnosis(error: Exception) -> str:
    if "cudaErrorInitializationError" in str(error):
        return f"CUDA did not start ({error}); if this process was forked, use the 'spawn' method"
    if absent := driver.why_no_gpu():
        return absent
    if "cudaErrorNoDevice" in str(error):
        return driver.NO_GPU
    if isinstance(error, DeviceError) and (error.__cause__ is None or "memory" in str(error)):
        return str(error)  # no install would help
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"there is an NVIDIA driver, but CuPy is not installed; {driver.remedy()}"
    cause = " ".join(str(error).split())[:300]
    return f"there is an NVIDIA driver, but CuPy does not work ({cause}); {driver.remedy()}"


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def get_available_providers() -> list[str]:
    """The providers that work here, best first. Asking does not start CUDA in this process."""
    with contextlib.suppress(Exception):  # a broken CUDA install fails in every way there is
        allow_read_only_home()
        import cupy  # noqa: F401

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if not Path(sys.executable or "").name.lower().startswith("python"):  # frozen, or embedded
            _check_gpu(0)
        elif driver.library() is None or not _passes_elsewhere(visible):
            return [CPU_PROVIDER]
        return [CUDA_PROVIDER, CPU_PROVIDER]
    return [CPU_PROVIDER]


@functools.cache
def _passes_elsewhere(visible: str | None) -> bool:
    """Check GPU 0 in another process: one that has started CUDA cannot fork workers that use it."""
    script = (
        "import cupy, gpurt; gpurt.devices.selection._check_gpu(0); cupy.cuda.nvrtc.getVersion()"
    )
    command = [sys.executable, "-P", "-c", script]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return not subprocess.run(command, env=environment, capture_output=True).returncode


def get_device() -> str:
    """The kind of the best device that works here: "GPU" or "CPU"."""
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"
