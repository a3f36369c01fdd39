"""Which importer reads a file or a fitted object. Each is imported only when it is needed.

`gpurt.importers.LIBRARY` has `describe(model) -> Fitted`, `restore(Fitted) -> Estimator` and, if
the library has files, `read(bytes) -> Estimator`. None of them imports the library.
"""

from __future__ import annotations

import importlib
import re
from typing import TYPE_CHECKING, Any

from gpurt.errors import UnsupportedError
from gpurt.importers.native import snapshot
from gpurt.importers.native.snapshot import Fitted

if TYPE_CHECKING:
    from gpurt.importers.native.estimator import Estimator

_LIBRARIES = ("xgboost", "lightgbm", "catboost", "sklearn")
_BYTE_ORDER_MARK = rb"(\xef\xbb\xbf)?"
_SIGNATURES = {
    "xgboost": re.compile(_BYTE_ORDER_MARK + rb'\s*\{(\s*"|[LlIiU])'),  # JSON or UBJSON
    "lightgbm": re.compile(_BYTE_ORDER_MARK + rb"tree\r?\n"),
    "catboost": re.compile(rb"CBM1"),
}
# A header of fixed size, and then the objective's name after its length.
_OLD_XGBOOST = re.compile(rb"(binf)?.{137}\0{7}(binary|count|multi|rank|reg|survival):", re.DOTALL)


def read(content: bytes) -> Estimator | None:
    """The model in a library's file or in a snapshot, or None if it is neither."""
    if content.startswith(snapshot.MAGIC):
        return restore(snapshot.loads(content))
    if _OLD_XGBOOST.match(content):
        advice = 'load it in XGBoost 1.6 to 3.0, and call save_model("model.ubj")'
        raise UnsupportedError(f"XGBoost's old binary format is not supported; {advice}")
    for library, signature in _SIGNATURES.items():
        if signature.match(content):
            return _importer(library).read(content)
    return None


def describe(model: object) -> Fitted:
    """A subclass from outside the library may score in any way, so it is refused too."""
    module, kind = type(model).__module__, type(model).__qualname__
    if (library := module.partition(".")[0]) not in _LIBRARIES:
        known = "XGBoost, LightGBM, CatBoost and scikit-learn"
        raise UnsupportedError(f"{module}.{kind} is not supported: gpurt reads classes of {known}")
    return _importer(library).describe(model)


def restore(fitted: Fitted) -> Estimator:
    if fitted.library not in _LIBRARIES:
        raise UnsupportedError(f"models of {fitted.library!r} are not supported; upgrade gpurt")
    return _importer(fitted.library).restore(fitted)


def _importer(library: str) -> Any:
    return importlib.import_module(f"gpurt.importers.{library}")
