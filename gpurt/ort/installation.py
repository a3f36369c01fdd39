"""Take onnxruntime's place in the import system, and keep its tools within reach."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from gpurt import forks

_STATE = "onnxruntime_pybind11_state"
_ALIASES = {  # onnxruntime's modules, and ours that stand for them
    "onnxruntime.capi._pybind_state": f"gpurt.ort.capi.{_STATE}",
    f"onnxruntime.capi.{_STATE}": f"gpurt.ort.capi.{_STATE}",
    "onnxruntime.capi.onnxruntime_inference_collection": (
        "gpurt.ort.capi.onnxruntime_inference_collection"
    ),
    "onnxruntime.capi": "gpurt.ort.capi",
    "onnxruntime": "gpurt.ort",
}

_lock = forks.Lock()
_folder: Path | None = None  # of the real package, if `install` found one
_compiled: ModuleType | None = None


def install() -> None:
    """Make `import onnxruntime` give `gpurt.ort`, for the rest of the process."""
    global _folder, _compiled
    ours = {alias: importlib.import_module(name) for alias, name in _ALIASES.items()}
    with _lock:
        if sys.modules.get("onnxruntime") is ours["onnxruntime"]:
            return
        if not _folder and (_folder := _real_folder()):
            _compiled = sys.modules.get(f"onnxruntime.capi.{_STATE}")  # it can be loaded only once
            # What we lack, such as `onnxruntime.quantization`, is then found where it always was.
            ours["onnxruntime"].__path__.append(str(_folder))
            ours["onnxruntime.capi"].__path__.append(str(_folder / "capi"))
        sys.modules.update(ours)


def _real_folder() -> Path | None:
    try:
        spec = importlib.util.find_spec("onnxruntime")
    except (ImportError, ValueError):  # its import is forbidden, or a mock has taken its place
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


def tool(name: str) -> ModuleType:
    """A subpackage of the real onnxruntime, under the name by which its modules know each other."""
    if not _folder or not (_folder / name / "__init__.py").is_file():
        raise AttributeError(f"gpurt.ort, which stands in for onnxruntime, has no '{name}'")
    return importlib.import_module(f"onnxruntime.{name}")


def compiled() -> ModuleType | None:
    """The real package's extension module, which holds its quantisers. No model runs on it."""
    global _compiled
    with _lock:
        folders = [str(_folder / "capi")] if _folder else []
        if not _compiled and (spec := PathFinder.find_spec(_STATE, folders)) and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            _compiled = module
        return _compiled
