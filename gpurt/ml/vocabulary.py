"""Strings in Arrow's layout, and the table that turns them into codes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MANY_STRINGS = 4096  # fewer Python strings than this are not worth loading a compiled loop for


class Strings(NamedTuple):
    """String `i` is `data[offsets[i] : offsets[i + 1]]`, in UTF-8."""

    offsets: np.ndarray  # int32 or int64
    data: np.ndarray  # uint8


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A map from strings to codes."""

    keys: Strings  # ordered by length, then by bytes: most comparisons never reach the bytes
    codes: np.ndarray  # int32: one for each key, and last the code of every other string

    @classmethod
    def build(cls, codes: Mapping[str, int], unknown: int) -> Vocabulary:
        encoded = {key.encode("utf-8", "surrogateescape"): code for key, code in codes.items()}
        keys = sorted(sorted(encoded), key=len)
        offsets = np.cumsum([0, *map(len, keys)], dtype=np.int64)
        data = np.frombuffer(b"".join(keys), np.uint8)
        return cls(Strings(offsets, data), np.array([*map(encoded.get, keys), unknown], np.int32))

    @property
    def unknown(self) -> int:
        return int(self.codes[-1])
