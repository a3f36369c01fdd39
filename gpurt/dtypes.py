"""The one mapping between ONNX element types, their names and numpy dtypes.

The *narrow* types (bfloat16, and everything of eight bits or fewer that numpy lacks) exist only
in the graph's types and at the session's edge. In between, their values are held exactly in a
wider `storage` dtype, so no operator or kernel has to know about them.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from gpurt.errors import ModelError

STRING = np.dtype(object)
BOOL = np.dtype(np.bool_)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)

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


def from_onnx(code: int) -> np.dtype:
    """The dtype for a `TensorProto.DataType`."""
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


def storage(dtype: np.dtype) -> np.dtype:
    """The dtype of the arrays that hold this element type during a run."""
    return _STORAGE.get(dtype, dtype)


def widen(array: np.ndarray) -> np.ndarray:
    """`array` in its storage dtype."""
    return array.astype(_STORAGE[array.dtype]) if array.dtype in _STORAGE else array
