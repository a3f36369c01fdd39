"""CatBoost's categories: text becomes hashes on the host, and those numbers on the device."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.hashing import hash_strings
from gpurt.graph import INTERNAL, frozen
from gpurt.ml.counters import Counters
from gpurt.ml.vocabulary import Strings
from gpurt.ops.facts import POINTWISE, Operand, batched
from gpurt.ops.registry import op
from gpurt.types import Shape


@op("CityHash", domain=INTERNAL, **POINTWISE)
def city_hash(xp: Namespace, x: np.ndarray, *, fill: str | None) -> np.ndarray:
    """Strings to int32. `fill` is the text that stands for a table's nulls, if any does."""
    return hash_texts(x.ravel().tolist()).reshape(x.shape)


def hash_texts(texts: list[str]) -> np.ndarray:
    encoded = list(map(str.encode, texts))
    offsets, data = np.cumsum([0, *map(len, encoded)]), np.frombuffer(b"".join(encoded), np.uint8)
    return hash_strings(Strings(frozen(offsets), data))


def _counted(hashes: Operand, numbers: Operand | None = None, *, counters: Counters) -> Shape:
    return hashes.shape[0], (numbers.shape[1] if numbers else 0) + counters.width


@op("Counters", domain=INTERNAL, prepared=True, shape=_counted, rows=batched)
def look_up_counters(xp: Namespace, *, counters: Counters) -> Callable[..., Array]:
    """From matrices of hashes and perhaps of numbers, to the numbers and then what they look up."""
    look_up = xp.kernels.counters.prepare(xp, counters)

    def run(hashes: Array, numbers: Array | None = None) -> Array:
        none = xp.empty((len(hashes), 0), np.float32)
        return look_up(hashes, none if numbers is None else numbers)

    return run
