"""onnxruntime's exceptions, each of which catches our errors of its kind."""

from __future__ import annotations

import sys
from typing import Any

from gpurt.errors import DeviceError, Error, InputError, UnsupportedError
from gpurt.ort import errors, installation

Fail = Error
InvalidArgument = RuntimeException = InputError
NotImplemented = UnsupportedError
EPFail = EngineError = DeviceError
NoSuchFile = errors.NoSuchFile
InvalidProtobuf = errors.InvalidProtobuf
InvalidGraph = errors.InvalidGraph

# Nothing in gpurt fails in these ways.
DeviceReset = type("DeviceReset", (Error,), {})
ModelLoadCanceled = type("ModelLoadCanceled", (Error,), {})
ModelLoaded = type("ModelLoaded", (Error,), {})
ModelRequiresCompilation = type("ModelRequiresCompilation", (Error,), {})
NoModel = type("NoModel", (Error,), {})
NotFound = type("NotFound", (Error,), {})


def __getattr__(name: str) -> Any:
    """The package's own names are here too. Any other is one that onnxruntime's tools need."""
    if not name.startswith("_"):
        if name in (ours := sys.modules["gpurt.ort"]).__all__:
            return getattr(ours, name)
        if real := installation.compiled():
            return getattr(real, name)
    raise AttributeError(f"gpurt.ort, which stands in for onnxruntime, has no '{name}'")
