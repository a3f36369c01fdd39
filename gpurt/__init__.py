"""Run ONNX models and trained tabular pipelines on NVIDIA GPUs, or on the CPU without CUDA.

The names in `__all__`, `gpurt.ort` and the command line are the public interface. Every other
module is internal.
"""

import importlib

from gpurt import backend
from gpurt.devices.selection import get_available_providers, get_device
from gpurt.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from gpurt.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from gpurt.predictor import Predictor
from gpurt.session import InferenceSession

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "ModelError",
    "Predictor",
    "RunOptions",
    "SessionOptions",
    "UnsupportedError",
    "__version__",
    "backend",
    "get_available_providers",
    "get_device",
]


def __getattr__(name: str) -> object:
    """`gpurt.ort` is imported when it is first used."""
    if name != "ort":
        raise AttributeError(f"module 'gpurt' has no attribute '{name}'")
    return importlib.import_module("gpurt.ort")
