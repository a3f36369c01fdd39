"""A fitted object as plain values, and those as bytes that open without its library.

The bytes are `MAGIC`, the length of a JSON document, the document, and the arrays that it points
into. They are kept in users' pickles, so a field that a release has written stays readable.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpurt.errors import ModelError, UnsupportedError

MAGIC = b"\x89gpurt snapshot 1\n"
_LENGTH_BYTES = _ALIGNMENT = 8


class Fitted(SimpleNamespace):
    """An object of the class `kind` of `library`, with the fields that its importer chose."""

    library: str
    kind: str


def dumps(model: object, describe: Callable[[Any], Fitted]) -> bytes:
    """`describe` is asked about the model, and about all within its fields that is not plain."""
    arrays, end = list[bytes](), 0

    def stored(content: bytes) -> int:
        nonlocal end
        arrays.append(content + bytes(-len(content) % _ALIGNMENT))
        start, end = end, end + len(arrays[-1])
        return start

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
            if value.dtype.kind in "OT":
                return {"objects": [plain(np.ravel(value).tolist()), value.shape]}
            if value.dtype.names:
                raise UnsupportedError(f"it holds an array of {value.dtype}")
            tag = "array" if isinstance(value, np.ndarray) else "scalar"
            return {tag: [value.dtype.str, value.shape, stored(value.tobytes())]}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes | bytearray):
            return {"bytes": [stored(bytes(value)), len(value)]}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {"dict": plain(list(value.items()))}
        fitted = value if isinstance(value, Fitted) else describe(value)
        return {"fitted": plain(list(vars(fitted).items()))}

    document = json.dumps(plain(describe(model))).encode()
    document += b" " * (-(len(MAGIC) + len(document)) % _ALIGNMENT)
    return b"".join([MAGIC, len(document).to_bytes(_LENGTH_BYTES, "little"), document, *arrays])


def loads(content: bytes) -> Fitted:
    """Tuples come back as lists, and arrays read-only."""
    start = len(MAGIC) + _LENGTH_BYTES
    end = start + int.from_bytes(content[len(MAGIC) : start], "little")
    data = memoryview(content)[end:]

    def value(tagged: dict[str, Any]) -> Any:
        match next(iter(tagged.items()), None):
            case "array" | "scalar" as tag, [dtype, shape, offset]:
                array = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
                return array if tag == "array" else array[()]
            case "objects", [items, shape]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "bytes", [offset, length]:
                return bytes(data[offset : offset + length])
            case "dict", pairs:
                return dict(pairs)
            case "fitted", pairs:
                return Fitted(**dict(pairs))
        raise ModelError("the snapshot of a fitted model is damaged")

    return json.loads(content[start:end], object_hook=value)
