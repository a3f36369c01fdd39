"""gpurt in onnxruntime's shape. After `install()`, `import onnxruntime` gives this module."""

from gpurt.devices.selection import get_available_providers, get_device
from gpurt.importers.model import ModelMetadata
from gpurt.options import ExecutionMode, GraphOptimizationLevel
from gpurt.ort import capi, installation
from gpurt.ort.binding import IOBinding
from gpurt.ort.environment import (
    VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from gpurt.ort.installation import install
from gpurt.ort.options import ExecutionOrder, RunOptions, SessionOptions
from gpurt.ort.session import InferenceSession
from gpurt.ort.values import OrtValue
from gpurt.session import NodeArg

__version__ = VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

__getattr__ = installation.tool
