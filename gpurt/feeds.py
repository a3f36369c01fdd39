"""Check a run's feeds against the model's inputs, and convert them where that loses nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import InputError
from gpurt.ml.vocabulary import MANY_STRINGS
from gpurt.types import MapType, OptionalType, SequenceType, TensorType, Type, describe, element

# Takes an array that is on a GPU and the dtype that it must have; returns it as the session needs.
Adopt = Callable[[Any, np.dtype], Any]
_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def is_on_gpu(value: Any) -> bool:
    """Recognises CuPy, PyTorch, JAX and the like without importing any of them."""
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def convert(name: str, type_: Type, value: Any, adopt: Adopt, widen: bool = True) -> Any:
    """The feed as a run holds it. Unless told to `widen` it, a tensor keeps its narrow type."""
    try:
        return _convert(type_, value, adopt, widen)
    except (InputError, ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise InputError(f"input '{name}' must be {describe(type_)}: {error}") from error


def _convert(type_: Type, value: Any, adopt: Adopt, widen: bool = True) -> Any:
    if type(type_) is TensorType and type(value) is np.ndarray and value.dtype is type_.dtype:
        if value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf":  # nothing to convert
            _check_shape(value.shape, type_)
            return value
    elif isinstance(type_, OptionalType):
        return None if value is None else _convert(type_.item, value, adopt)
    if isinstance(type_, SequenceType):
        if not isinstance(value, list | tuple):
            raise InputError(f"got a {type(value).__name__}, not a list")
        return [_convert(type_.item, item, adopt) for item in value]
    if isinstance(type_, MapType):
        if not isinstance(value, Mapping):
            raise InputError(f"got a {type(value).__name__}, not a dict")
        keys, items = _host(list(value), type_.key), _host(list(value.values()), element(type_))
        return dict(zip(keys.tolist(), items.tolist(), strict=True))
    on_gpu = type(value) is not np.ndarray and is_on_gpu(value)
    array = adopt(value, type_.dtype) if on_gpu else _host(value, type_.dtype, widen)
    _check_shape(array.shape, type_)
    return array


def _check_shape(shape: tuple[int, ...], type_: TensorType) -> None:
    if type_.shape is None:
        return
    fits = len(shape) == len(type_.shape)
    for dim, length in zip(type_.shape, shape, strict=False):
        fits &= type(dim) is not int or dim == length
    if not fits:
        raise InputError(f"got shape {list(shape)}")


def _host(value: Any, dtype: np.dtype, widen: bool = True) -> np.ndarray:
    if value is None or isinstance(value, Mapping):
        raise InputError(f"got {'None' if value is None else 'a dict'}")
    is_plain = type(value) is np.ndarray  # which spares importing numpy.ma
    if not is_plain and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError("got masked values; fill them first")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    if dtype == dtypes.STRING:
        return _strings(value)
    array = np.asarray(value)
    if dtype.kind in "iu" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        array = np.array(value, dtype=object)  # numpy has rounded any large integers among floats
    array = array if array.dtype == dtype else _numbers(array, dtype)
    return dtypes.widen(array) if widen else array


def _strings(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        value = np.strings.decode(value, "utf-8")
    array = np.asarray(value, dtype=object)
    if not are_strings(array):
        index, item = next((i, x) for i, x in enumerate(array.flat) if not isinstance(x, str))
        raise InputError(f"element {index} is {item!r:.40}, not a string")
    return array


def are_strings(array: np.ndarray) -> bool:
    if array.size < MANY_STRINGS:
        return all(issubclass(kind, str) for kind in set(map(type, array.flat)))

    from gpurt.devices.cpu.support import objects

    return objects.are_strings(array)


def _numbers(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    array, kind = dtypes.widen(array), dtypes.storage(dtype).kind
    if array.dtype == object:
        for index, item in enumerate(array.flat):
            is_number = isinstance(item, int | float | np.integer | np.floating)
            if not is_number or isinstance(item, bool):
                raise InputError(f"element {index} is {item!r:.40}, not a number")
    elif array.size and not dtypes.is_convertible(array.dtype, dtype):
        raise InputError(f"got {'strings' if array.dtype.kind in 'UST' else array.dtype}")
    if kind == "b" and array.size:
        raise InputError("got numbers")
    with np.errstate(all="ignore"):
        if kind not in "iu":
            return array.astype(dtype)
        converted = array.astype(dtypes.storage(dtype)).astype(dtype)
        wide = dtypes.widen(converted)
        # Each comparison alone is blind somewhere: to a wrapped sign, or past 2**53.
        exact = (wide == array) & (wide.astype(array.dtype) == array)
        if array.dtype.kind == "f":
            exact &= array.astype(np.float64) < float(np.iinfo(wide.dtype).max + 1)
    if not exact.all():
        index = int(np.argmin(exact))
        raise InputError(f"element {index} is {array.flat[index]}, which it cannot hold exactly")
    return converted
