"""The one mapping between ONNX element types, their names and numpy dtypes.

The *narrow* types (bfloat16, and everything of eight bits or fewer that numpy lacks) exist in the
graph's types, in stored weights and at the session's edge. Operators get their values exactly, in a
wider `storage` dtype, so no kernel has to know about them. The exception is bfloat16 on a GPU that
multiplies it: see `passes/fusions/words.py`.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from gpurt.errors import ModelError

STRING = np.dtype(object)
BOOL = np.dtype(np.bool_)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = FLOAT16, BFLOAT16

_DTYPES = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in TensorProto.DataType.values()
    if code != TensorProto.UNDEFINED
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_NAMES = {dtype: TensorProto.DataType.Name(code).lower() for code, dtype in _DTYPES.items()}
_STORAGE = {
    dtype: np.dtype(np.float32 if "float" in name else np.uint8 if name[0] == "u" else np.int8)
    for dtype, name in _NAMES.items()
    if dtype.type.__module__ != "numpy"
}


def from_onnx(code: int | str) -> np.dtype:
    """The dtype for a `TensorProto.DataType`, or for its name, as opset 1 gives it."""
    code = TensorProto.DataType.Value(code) if isinstance(code, str) else code
    if code not in _DTYPES:
        raise ModelError(f"{code} is not an ONNX element type")
    return _DTYPES[code]


def to_onnx(dtype: np.dtype) -> int:
    """The `TensorProto.DataType` for a dtype."""
    return _CODES[dtype]


def name(dtype: np.dtype) -> str:
    """ONNX's spelling: "float", "double", "int64", "string", "float8e4m3fn"."""
    return _NAMES.get(dtype, str(dtype))


def is_narrow(dtype: np.dtype) -> bool:
    return dtype in _STORAGE


def bits(dtype: np.dtype) -> int:
    """How many an element takes in a file."""
    if not is_narrow(dtype):
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if storage(dtype).kind == "f" else ml_dtypes.iinfo)(dtype).bits


def storage(dtype: np.dtype) -> np.dtype:
    """The dtype of the arrays that hold this element type during a run."""
    return _STORAGE.get(dtype, dtype)


def widen(array: np.ndarray) -> np.ndarray:
    """`array` in its storage dtype."""
    return array.astype(_STORAGE[array.dtype]) if array.dtype in _STORAGE else array


def is_convertible(source: np.dtype, target: np.dtype) -> bool:
    """Whether a feed of one type may stand for the other, if its values fit."""
    kind = storage(target).kind
    return source.kind in {"b": "", "c": "iufc"}.get(kind, "iuf")
