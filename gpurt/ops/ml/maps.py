"""The operators on maps. A map is a dict, so these run on the host."""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import ML
from gpurt.ops.facts import first_axis
from gpurt.ops.ml.common import class_labels, numeric, row_count
from gpurt.ops.registry import op, with_facts
from gpurt.types import MapType, SequenceType, TensorType, Type, element

_CASTS = {"TO_FLOAT": dtypes.FLOAT32, "TO_STRING": dtypes.STRING, "TO_INT64": dtypes.INT64}


def _zipmap_type(types: Sequence[Type], attributes: Any) -> list[Type]:
    item = TensorType(numeric(types[0]).dtype)
    return [SequenceType(MapType(class_labels(attributes).dtype, item))]


@op("ZipMap", domain=ML, prepared=True, types=_zipmap_type, rows=first_axis)
@with_facts(shape=lambda x, *, attributes: (row_count(x), len(class_labels(attributes))))
def zip_map(xp: Namespace, **attributes: Any) -> Callable[[np.ndarray], list[dict[Any, float]]]:
    keys = class_labels(attributes).tolist()
    blank = dict.fromkeys(keys, 0.0)

    def run(x: np.ndarray) -> list[dict[Any, float]]:
        if x.ndim not in (1, 2) or x.shape[-1] != len(keys):
            raise InputError(f"its input has shape {list(x.shape)}, expected {len(keys)} columns")
        x = x.reshape(-1, len(keys))
        if len(x) <= len(keys):
            return [dict(zip(keys, row, strict=True)) for row in x.tolist()]
        # Copying a dict and filling it in is up to three times as quick as building one.
        maps = list(map(dict.copy, itertools.repeat(blank, len(x))))
        for key, column in zip(keys, x.T.tolist(), strict=True):
            deque(map(operator.setitem, maps, itertools.repeat(key), column), maxlen=0)
        return maps

    return run


def _map(type_: Type) -> MapType:
    if not isinstance(type_, MapType):
        raise ModelError(f"its input is a {type_}, expected a map")
    return type_


def _vocabulary(source: Type, attributes: Any) -> np.ndarray:
    name = "string_vocabulary" if _map(source).key == dtypes.STRING else "int64_vocabulary"
    if name not in attributes:
        raise ModelError(f"its input is a {source}, so it needs {name}")
    return attributes[name]


def _vectorizer_type(types: Sequence[Type], attributes: Any) -> list[Type]:
    _vocabulary(types[0], attributes)
    return [TensorType(element(types[0]))]


@op("DictVectorizer", domain=ML, prepared=True, types=_vectorizer_type)
@with_facts(shape=lambda x, *, attributes: (1, len(_vocabulary(x.type, attributes))))
def dict_vectorizer(
    xp: Namespace, *, in_types: Any, **attributes: Any
) -> Callable[[dict[Any, Any]], np.ndarray]:
    """Keys outside the vocabulary are ignored, as scikit-learn and onnxruntime ignore them."""
    keys, dtype = _vocabulary(in_types[0], attributes).tolist(), element(in_types[0])
    absent = itertools.repeat("" if dtype == dtypes.STRING else 0)
    return lambda x: np.array([list(map(x.get, keys, absent))], dtype)


def _cast_map_type(types: Sequence[Type], attributes: Any) -> list[Type]:
    form, to, length = attributes["map_form"], attributes["cast_to"], attributes["max_map"]
    if _map(types[0]).key != dtypes.INT64:
        raise ModelError(f"its input is a {types[0]}, expected int64 keys")
    if form not in ("DENSE", "SPARSE") or to not in _CASTS or (form == "SPARSE" and length < 1):
        raise ModelError(f"map_form {form!r}, cast_to {to!r} and max_map {length} are not valid")
    return [TensorType(_CASTS[to])]


@op("CastMap", domain=ML, types=_cast_map_type)
@with_facts(shape=lambda x, *, map_form, max_map: (1, max_map if map_form == "SPARSE" else None))
def cast_map(
    xp: Namespace, x: dict[int, Any], *, cast_to: str, map_form: str, max_map: int
) -> np.ndarray:
    keys, dtype = sorted(x), _CASTS[cast_to]
    if map_form == "DENSE":
        return np.array([[_cast(x[key], dtype) for key in keys]], dtype)
    if keys and keys[0] < 0:
        raise InputError(f"the key {keys[0]} is negative, so it is no position")
    filler = "0.f" if dtype == dtypes.STRING else 0  # as onnxruntime pads
    out = np.full((1, max_map), filler, dtype)
    kept = [key for key in keys if key < max_map]
    out[0, kept] = [_cast(x[key], dtype) for key in kept]
    return out


def _cast(value: str | float, dtype: np.dtype) -> str | float | int:
    if dtype == dtypes.STRING:
        return value if isinstance(value, str) else f"{value:f}"
    is_whole = isinstance(value, str) and value.strip().lstrip("+-").isdigit()
    return float(value) if dtype.kind == "f" else int(value if is_whole else float(value))
