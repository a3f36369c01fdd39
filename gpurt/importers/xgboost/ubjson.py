"""Universal Binary JSON (https://ubjson.org), in which XGBoost saves a model by default."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from gpurt.errors import ModelError

_FORMATS = dict(zip(b"iUIlLdD", (">b", ">B", ">h", ">i", ">q", ">f", ">d"), strict=True))
_NUMBERS = {marker: struct.Struct(format_) for marker, format_ in _FORMATS.items()}
_DTYPES = {marker: np.dtype(format_) for marker, format_ in _FORMATS.items()}
_LENGTHS = {marker: _NUMBERS[marker] for marker in b"iUIlL"}
_CONSTANTS = dict(zip(b"ZTF", (None, True, False), strict=True))
_STRING, _ARRAY, _ARRAY_END, _OBJECT, _OBJECT_END, _TYPE, _COUNT = b"S[]{}$#"


def loads(content: bytes) -> Any:
    """As `json.loads`, but an array of one type of number is a numpy view of `content`."""
    try:
        value, end = _value(content, 0)
    except (IndexError, struct.error) as error:
        raise ModelError("its UBJSON is cut short") from error
    if content[end:].strip():
        raise ModelError(f"its UBJSON ends at byte {end}, but more follows")
    return value


# Each of these reads at byte `at`, and also returns the place where it stopped.


def _value(content: bytes, at: int) -> tuple[Any, int]:
    marker = content[at]
    if marker == _ARRAY:
        return _array(content, at + 1)
    if marker == _STRING:
        return _string(content, at + 1)
    if marker == _OBJECT:
        return _object(content, at + 1)
    if number := _NUMBERS.get(marker):
        return number.unpack_from(content, at + 1)[0], at + 1 + number.size
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    raise ModelError(f"its UBJSON has no value at byte {at}")


def _length(content: bytes, at: int) -> tuple[int, int]:
    number = _LENGTHS.get(content[at])
    if not number or not 0 <= (length := number.unpack_from(content, at + 1)[0]) < len(content):
        raise ModelError(f"its UBJSON is cut short, or has no valid length at byte {at}")
    return length, at + 1 + number.size


def _string(content: bytes, at: int) -> tuple[str, int]:
    length, at = _length(content, at)
    return content[at : at + length].decode(), at + length


def _object(content: bytes, at: int) -> tuple[dict[str, Any], int]:
    fields = {}
    while content[at] != _OBJECT_END:
        name, at = _string(content, at)
        fields[name], at = _value(content, at)
    return fields, at + 1


def _array(content: bytes, at: int) -> tuple[Any, int]:
    if content[at] == _TYPE:
        if (dtype := _DTYPES.get(content[at + 1])) is None or content[at + 2] != _COUNT:
            raise ModelError(f"its UBJSON has no array of numbers at byte {at}")
        count, at = _length(content, at + 3)
        if (end := at + count * dtype.itemsize) > len(content):
            raise ModelError("its UBJSON is cut short")
        return np.frombuffer(content, dtype, count, at), end
    items = []
    if content[at] == _COUNT:
        count, at = _length(content, at + 1)
        for _ in range(count):
            item, at = _value(content, at)
            items.append(item)
        return items, at
    while content[at] != _ARRAY_END:
        item, at = _value(content, at)
        items.append(item)
    return items, at + 1
