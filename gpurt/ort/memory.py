"""Arrays at a place: None for the host, or the number of a GPU. Each copy ends complete."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from gpurt import dtypes
from gpurt.devices.cuda.support.kernel_cache import allow_read_only_home
from gpurt.errors import DeviceError, ModelError, UnsupportedError
from gpurt.ort.errors import Misuse

Place: TypeAlias = int | None


@functools.cache
def gpu() -> ModuleType:
    allow_read_only_home()
    try:
        from gpurt.ort import cuda
    except ImportError as error:
        raise DeviceError(f"memory on a GPU needs CuPy: {error}") from error
    return cuda


def place(device_type: str, device_id: int) -> Place:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise UnsupportedError(f"device_type is {device_type!r}, expected 'cpu' or 'cuda'")
    return None if device_type == "cpu" else _natural(device_id, "device_id")


def place_of(value: Any) -> Place:
    return value.device.id if hasattr(value, "__cuda_array_interface__") else None


def element_dtype(element_type: Any) -> np.dtype:
    """From a numpy type or a `TensorProto.DataType`."""
    try:
        is_code = isinstance(element_type, int)
        dtype = dtypes.from_onnx(element_type) if is_code else np.dtype(element_type)
        dtypes.to_onnx(dtype)
    except (TypeError, ValueError, KeyError, ModelError):
        raise Misuse(f"{element_type!r} is not an element type of ONNX") from None
    if dtype == dtypes.STRING or dtypes.bits(dtype) < 8:
        raise Misuse(f"a buffer cannot hold elements of type {dtypes.name(dtype)}")
    return dtype


def empty(at: Place, element_type: Any, shape: Sequence[int]) -> Any:
    dtype, dims = element_dtype(element_type), _dims(shape)
    if at is not None:
        return gpu().empty(at, dtype, dims)
    try:
        return np.empty(dims, dtype)
    except MemoryError as error:
        raise DeviceError(f"out of memory: {error}") from error


def view(at: Place, element_type: Any, shape: Sequence[int], address: int) -> Any:
    """The caller's own memory as an array."""
    dtype, dims = element_dtype(element_type), _dims(shape)
    address, nbytes = _natural(address, "buffer_ptr"), math.prod(dims) * dtype.itemsize
    if not nbytes:
        return empty(at, dtype, dims)
    if not address or address % dtype.alignment:
        raise Misuse(f"buffer_ptr is {address:#x}, which cannot be the address of {dtype} values")
    if at is not None:
        return gpu().view(at, dtype, dims, address)
    layout = {"version": 3, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype).reshape(dims)


def moved(value: Any, at: Place) -> Any:
    """The value itself if it is there already, or if it is one that only the host can hold."""
    if type(value) is list:
        return [moved(item, at) for item in value]
    if getattr(value, "dtype", dtypes.STRING) == dtypes.STRING or place_of(value) == at:
        return value
    copy_all([target := empty(at, value.dtype, value.shape)], [value])
    return target


def copy_all(targets: Sequence[Any], sources: Sequence[Any]) -> None:
    """Between contiguous arrays of equal sizes, wherever they are, with one wait for each GPU."""
    by_place: dict[Place, list[tuple[Any, Any]]] = {}
    for target, source in zip(targets, sources, strict=True):
        at = place_of(source) if (own := place_of(target)) is None else own
        by_place.setdefault(at, []).append((target, source))
    for target, source in by_place.pop(None, []):
        target[...] = source.reshape(target.shape)
    for at, pairs in by_place.items():
        gpu().copy_all(at, pairs)


def address_of(array: Any) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def _dims(shape: Sequence[int]) -> tuple[int, ...]:
    if not hasattr(shape, "__iter__"):
        raise Misuse(f"shape is {shape!r}, expected a list of lengths")
    dims = tuple(_natural(length, "a length") for length in shape)
    if math.prod(length or 1 for length in dims) >> 56:
        raise Misuse(f"an array of shape {list(dims)} is too big")
    return dims


def _natural(number: Any, what: str) -> int:
    if not hasattr(number, "__index__") or not 0 <= operator.index(number) < 1 << 63:
        raise Misuse(f"{what} is {number!r}, expected an integer from 0 up")
    return operator.index(number)
