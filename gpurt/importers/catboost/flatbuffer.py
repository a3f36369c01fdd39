"""Read a flatbuffer that nothing has verified. Fields go by their position in the schema."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpurt.errors import ModelError

_MAX_READS = 64  # of each byte, on average. Tables may share their parts, but not without end


class Buffer:
    def __init__(self, content: memoryview) -> None:
        self._content, self._budget = content, _MAX_READS * len(content)

    def read(self, at: int, size: int) -> memoryview:
        if not 0 <= at <= len(self._content) - size:
            span = f"bytes {at} to {at + size} of {len(self._content)}"
            raise ModelError(f"the CatBoost model is cut short or damaged: it refers to {span}")
        self._budget -= size
        if self._budget < 0:
            raise ModelError("the CatBoost model is damaged: it refers to the same parts endlessly")
        return self._content[at : at + size]

    def number(self, at: int, code: str) -> Any:
        """`code` is one of the `struct` module's."""
        return struct.unpack(f"<{code}", self.read(at, struct.calcsize(code)))[0]

    def follow(self, at: int) -> int:
        return at + self.number(at, "I")

    def vector(self, at: int, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self.read(at + 4, self.number(at, "I") * dtype.itemsize), dtype)


class Record:
    """What flatbuffers calls a table. A vector or a string that it lacks is empty."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        self._buffer, self._at = buffer, at
        vtable = at - buffer.number(at, "i")
        fields = max(buffer.number(vtable, "H") // 2 - 2, 0)
        self._offsets = struct.unpack(f"<{fields}H", buffer.read(vtable + 4, 2 * fields))

    @classmethod
    def root(cls, content: memoryview) -> Record:
        buffer = Buffer(content)
        return cls(buffer, buffer.follow(0))

    @property
    def last_field(self) -> int:
        return max((field for field, offset in enumerate(self._offsets) if offset), default=-1)

    def number(self, field: int, code: str, default: float = 0) -> Any:
        at = self._place(field)
        return default if at is None else self._buffer.number(at, code)

    def array(self, field: int, dtype: DTypeLike) -> np.ndarray:
        if (at := self._place(field)) is None:
            return np.zeros(0, dtype)
        return self._buffer.vector(self._buffer.follow(at), np.dtype(dtype))

    def text(self, field: int) -> str:
        return _decoded(self.array(field, np.uint8))

    def texts(self, field: int) -> list[str]:
        return [_decoded(self._buffer.vector(at, np.dtype("u1"))) for at in self._items(field)]

    def record(self, field: int) -> Record:
        if (at := self._place(field)) is None:
            raise ModelError("the CatBoost model is damaged: a part that it needs is missing")
        return Record(self._buffer, self._buffer.follow(at))

    def records(self, field: int) -> list[Record]:
        return [Record(self._buffer, at) for at in self._items(field)]

    def _place(self, field: int) -> int | None:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self._at + offset if offset else None

    def _items(self, field: int) -> list[int]:
        """Where the items are, of a vector that points to them."""
        if (at := self._place(field)) is None:
            return []
        start = self._buffer.follow(at)
        offsets = self._buffer.vector(start, np.dtype("<u4"))
        return (start + 4 + 4 * np.arange(len(offsets)) + offsets).tolist()


def _decoded(text: np.ndarray) -> str:
    return text.tobytes().decode(errors="replace")
