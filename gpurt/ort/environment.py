"""What onnxruntime says about itself, and its settings for the whole process."""

from __future__ import annotations

import gpurt
from gpurt.devices.selection import CPU_PROVIDER, CUDA_PROVIDER

VERSION = "1.32.0"  # of the onnxruntime that is followed here; clients parse it as three numbers


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"gpurt {gpurt.__version__}, in place of onnxruntime {VERSION}"


def get_all_providers() -> list[str]:
    """The providers that gpurt has, whether or not they work here."""
    return [CUDA_PROVIDER, CPU_PROVIDER]


def disable_telemetry_events() -> None:
    """No effect: gpurt has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: gpurt has no telemetry."""


def set_default_logger_severity(severity: int, /) -> None:
    """No effect: gpurt keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """No effect: gpurt keeps no log."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """No effect: CuPy finds CUDA's libraries itself."""
