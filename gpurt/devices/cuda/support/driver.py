"""Ask the NVIDIA driver what is here and what to install, without CuPy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from typing import Any

OLDEST_CUPY = "14.2"
NO_DRIVER, NO_GPU = "no NVIDIA driver was found", "the NVIDIA driver reports no GPU"
CAPABILITY = 75, 76  # CUdevice_attribute: the compute capability's major and minor
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # CUresult


def why_no_gpu() -> str | None:
    """Why no software could use a GPU here. The driver is asked unless CuPy has found one."""
    with contextlib.suppress(Exception):
        if sys.modules["cupy"].cuda.runtime.getDeviceCount():
            return None
    if library() is None:
        return NO_DRIVER
    return NO_GPU if _call_driver("cuInit", 0) in (_STUB_LIBRARY, _NO_DEVICE) else None


def library() -> ctypes.CDLL | None:
    try:
        return _load("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


_load = functools.cache(ctypes.CDLL)


def _call_driver(function: str, *arguments: Any) -> int | None:
    """The status that a driver function returns, or None if there is no such function."""
    call = getattr(library(), function, None)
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
    major, minor = (_ask_driver("cuDeviceGetAttribute", which, 0) for which in CAPABILITY)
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
