"""onnxruntime's MurmurHash3, which scikit-learn's `FeatureHasher` is converted to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Namespace
from gpurt.errors import ModelError
from gpurt.ops.facts import POINTWISE
from gpurt.ops.registry import op
from gpurt.types import TensorType, Type

_KEYS = (dtypes.STRING, np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64)


def _hashes_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    if len(types) != 1 or not isinstance(types[0], TensorType) or types[0].dtype not in _KEYS:
        raise ModelError("expected one input, of strings or of 32-bit or 64-bit numbers")
    return [TensorType(np.dtype(np.uint32 if attributes.get("positive", 1) else np.int32))]


@op("MurmurHash3", domain="com.microsoft", host_only=True, types=_hashes_type, **POINTWISE)
def murmur_hash(xp: Namespace, x: np.ndarray, *, seed: int = 0, positive: int = 1) -> np.ndarray:
    """The 32-bit hash of each string's UTF-8, or of each number's bytes."""
    if x.dtype == dtypes.STRING:
        hashes = _hash_strings(x.ravel(), seed)
    else:
        hashes = _hash_rows(x.ravel().view(np.uint8).reshape(x.size, x.itemsize), seed)
    return hashes.view(np.uint32 if positive else np.int32).reshape(x.shape)


def _hash_strings(strings: np.ndarray, seed: int) -> np.ndarray:
    """Those of one length are hashed together."""
    keys = np.fromiter(map(str.encode, strings), object, len(strings))
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    hashes = np.empty(len(keys), np.uint32)
    for length in np.unique(lengths).tolist():
        chosen = np.flatnonzero(lengths == length)
        joined = np.frombuffer(b"".join(keys[chosen]), np.uint8)
        hashes[chosen] = _hash_rows(joined.reshape(len(chosen), length), seed)
    return hashes


def _hash_rows(keys: np.ndarray, seed: int) -> np.ndarray:
    """MurmurHash3_x86_32 of each row of bytes."""
    count, length = keys.shape
    words = np.pad(keys, ((0, 0), (0, 4 - length % 4))).view("<u4")
    *blocks, tail = (_rotated(words * 0xCC9E2D51, 15) * 0x1B873593).T
    state = np.full(count, seed % 2**32, np.uint32)
    for block in blocks:
        state = _rotated(state ^ block, 13) * 5 + 0xE6546B64
    state ^= tail ^ length
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor
    return state


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return words << bits | words >> 32 - bits
