"""Universal Binary JSON (https://ubjson.org), in which XGBoost saves a model by default."""

from __future__ import annotations

import contextlib
import itertools
import re
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpurt.errors import ModelError

_FORMATS = dict(zip(b"iUIlLdD", (">b", ">B", ">h", ">i", ">q", ">f", ">d"), strict=True))
_NUMBERS = {marker: struct.Struct(format_) for marker, format_ in _FORMATS.items()}
_DTYPES = {marker: np.dtype(format_) for marker, format_ in _FORMATS.items()}
_LENGTHS = {marker: _NUMBERS[marker] for marker in b"iUIlL"}
_CONSTANTS = dict(zip(b"ZTF", (None, True, False), strict=True))
_STRING, _ARRAY, _ARRAY_END, _OBJECT, _OBJECT_END, _TYPE, _COUNT = b"S[]{}$#"
_ARRAY_HEAD = re.compile(rb"\[\$([iUIlLdD])#L")  # as XGBoost starts an array of numbers
_SCALAR_BYTES = 32  # that any one of a tree's parameters fits in


class Columns(dict[str, Any]):
    """Objects that have the same fields: for each field a list, a `Ragged` or more `Columns`."""


@dataclass(frozen=True)
class Ragged:
    """Arrays of numbers that lie apart in `content`."""

    content: bytes
    dtype: np.dtype
    starts: np.ndarray
    lengths: np.ndarray

    def joined(self) -> np.ndarray:
        view, ends = memoryview(self.content), self.starts + self.lengths * self.dtype.itemsize
        spans = zip(self.starts.tolist(), ends.tolist(), strict=True)
        return np.frombuffer(b"".join([view[start:end] for start, end in spans]), self.dtype)


def loads(content: bytes) -> Any:
    """As `json.loads`, but typed arrays are numpy's, and "trees" that are alike are `Columns`."""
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
    if (end := at + length) > len(content):
        raise ModelError("its UBJSON is cut short")
    return content[at:end].decode(), end


def _object(content: bytes, at: int) -> tuple[dict[str, Any], int]:
    fields = {}
    while content[at] != _OBJECT_END:
        name, at = _string(content, at)
        fields[name], at = (_trees if name == "trees" else _value)(content, at)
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


def _trees(content: bytes, at: int) -> tuple[Any, int]:
    """Reading thousands of small trees field by field would take longer than all else in a load.

    They all open with the same name, so a search finds them, and they can be read side by side.
    """
    with contextlib.suppress(ValueError, IndexError, struct.error, ModelError):
        if content.startswith(b"[#", at):
            count, first = _length(content, at + 2)
            opening = re.compile(re.escape(content[first : _string(content, first + 1)[1]]))
            found = itertools.islice(opening.finditer(content, first), count)
            starts = np.fromiter(map(re.Match.start, found), np.int64, count)
            columns, ends = _columns(content, starts, np.append(starts[1:], len(content)))
            if np.array_equal(ends[:-1], starts[1:]):
                return columns, int(ends[-1])
    return _value(content, at)


def _columns(content: bytes, at: np.ndarray, limits: np.ndarray) -> tuple[Columns, np.ndarray]:
    """The objects at these places, which must end by their `limits` and be like the first."""
    data, scalar = np.frombuffer(content, np.uint8), cache(_value)

    def past(at: np.ndarray, text: bytes) -> np.ndarray:
        if (at + len(text) > limits).any():
            raise ValueError("the objects overlap")
        if sliding_window_view(data, len(text))[at].tobytes() != text * len(at):
            raise ValueError("the objects differ")
        return at + len(text)

    columns, at = Columns(), past(at, b"{")
    while content[at[0]] != _OBJECT_END:
        name, first = _string(content, int(at[0]))
        at = past(at, content[at[0] : first])
        if content[first] == _OBJECT:
            columns[name], at = _columns(content, at, limits)
        elif head := _ARRAY_HEAD.match(content, first):
            at, dtype = past(at, head[0]) + 8, _DTYPES[head[1][0]]
            lengths = sliding_window_view(data, 8)[at - 8].view(">u8")[:, 0]
            lengths = np.minimum(lengths, len(content)).astype(np.int64)
            columns[name], at = Ragged(content, dtype, at, lengths), at + lengths * dtype.itemsize
        else:
            scalars = [scalar(content[i : i + _SCALAR_BYTES], 0) for i in at.tolist()]
            columns[name], at = [value for value, _ in scalars], at + [size for _, size in scalars]
    return columns, past(at, b"}")
