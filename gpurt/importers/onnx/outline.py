"""Read an ONNX file with its large tensors set apart, so that memory holds them only once.

Protobuf would copy them into its messages, and again on the way out. Here each is read straight
into an aligned array. What protobuf parses is the *outline*: the same file with a short token in
the place of each. All judgement of the file is left to protobuf.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np

LARGE = 1 << 14  # bytes
_ALIGNMENT = 64
_IR_VERSION = b"\x08"  # the field that a model starts with
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # wire types

# The fields that lead to a tensor's `raw_data`, by their numbers in onnx.proto.
_LEADS_TO = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: ""},
}
_MAX_FIELDS = {"attribute": 32, "tensor": 32}  # one with more holds a list, which may be millions
_MAX_DEPTH = 64


class Part(NamedTuple):
    """Some bytes of a file."""

    original: bytes | np.ndarray
    outlined: bytes


def split(file: BinaryIO) -> list[Part]:
    """All of a seekable file. If it has no large tensors, or is not ONNX, that is one part."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(1) == _IR_VERSION:
        file.seek(0)
        with suppress(ValueError):
            parts = list(_message(file, size, "model", 0))
            if any(isinstance(part.original, np.ndarray) for part in parts):
                return parts
    file.seek(0)
    return [Part(content := file.read(), content)]


def _message(file: BinaryIO, end: int, kind: str, depth: int) -> Iterator[Part]:
    if depth > _MAX_DEPTH:
        raise ValueError("nested too deep")
    done = file.tell()
    for number, header, start, stop in islice(_fields(file, end), _MAX_FIELDS.get(kind)):
        if stop - start < LARGE or (inner := _LEADS_TO[kind].get(number)) is None:
            continue
        yield Part(before := _read(file, done, header), before)
        length, done = _read(file, header, start), stop
        parts = list(_message(file, stop, inner, depth + 1) if inner else _data(file, stop - start))
        yield Part(length, _encoded(sum(len(part.outlined) for part in parts)))
        yield from parts
    yield Part(rest := _read(file, done, end), rest)


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where its length starts, its value starts, and it stops."""
    stop = file.tell()
    while stop < end:
        file.seek(stop)
        number, wire = divmod(_varint(file), 8)
        header = file.tell()
        if wire not in _FIXED_SIZES and wire not in (_VARINT, _SIZED):
            raise ValueError("not a field of ONNX's")
        size = _FIXED_SIZES.get(wire) or _varint(file) * (wire == _SIZED)
        start = file.tell()
        if (stop := start + size) > end:
            raise ValueError("cut short")
        yield number, header, start, stop


def _data(file: BinaryIO, size: int) -> Iterator[Part]:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    data = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
    if file.readinto(data) != size:  # type: ignore[attr-defined]
        raise ValueError("cut short")
    data.flags.writeable = False
    yield Part(data, os.urandom(16))  # which no small tensor's data can be mistaken for


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number is too long")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
