"""Find Python strings in a list of keys, however long it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import repeat

import numpy as np

from gpurt.forks import cached_property

MANY_KEYS = 1 << 16  # a dict of more outgrows the caches, and each key then takes longer to add


def positions(keys: np.ndarray, last_wins: bool) -> Mapping[str, int]:
    """Where each of these strings is."""
    if len(keys) >= MANY_KEYS and (hashed := _Hashed(keys, last_wins)).is_sound:
        return hashed
    return _as_dict(keys, last_wins)


def look_up(codes: Mapping[str, int], strings: np.ndarray, unknown: int) -> np.ndarray:
    """The int32 code of each string."""
    if type(codes) is _Hashed:
        return codes.find(strings.ravel(), unknown).reshape(strings.shape)
    found = map(codes.get, strings.ravel().tolist(), repeat(unknown))
    return np.fromiter(found, np.int32, strings.size).reshape(strings.shape)


class _Hashed(Mapping[str, int]):
    """The keys in the order of their hashes. It makes a dict only if it is used as one."""

    def __init__(self, keys: np.ndarray, last_wins: bool) -> None:
        self._keys, self._last_wins = keys, last_wins
        order = (hashes := _hashes(keys)).argsort()
        hashes = hashes[order]
        is_new = np.append(True, hashes[1:] != hashes[:-1])
        starts, repeats = np.flatnonzero(is_new), np.flatnonzero(~is_new)
        # Equal hashes of different keys are too rare to be worth a search of their own.
        self.is_sound = bool((keys[order[repeats]] == keys[order[repeats - 1]]).all())
        winners = (np.maximum if last_wins else np.minimum).reduceat(order, starts)
        self._hashes, self._positions = hashes[starts], winners.astype(np.int32)

    def find(self, strings: np.ndarray, unknown: int) -> np.ndarray:
        found = self._positions.take(self._hashes.searchsorted(_hashes(strings)), mode="clip")
        found[self._keys.take(found) != strings] = unknown
        return found

    @cached_property
    def _dict(self) -> dict[str, int]:
        return _as_dict(self._keys, self._last_wins)

    def __getitem__(self, key: str) -> int:
        return self._dict[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict)

    def __len__(self) -> int:
        return len(self._hashes)


def _hashes(strings: np.ndarray) -> np.ndarray:
    return np.fromiter(map(hash, strings.tolist()), np.int64, len(strings))


def _as_dict(keys: np.ndarray, last_wins: bool) -> dict[str, int]:
    order = slice(None, None, 1 if last_wins else -1)
    return dict(zip(keys.tolist()[order], range(len(keys))[order], strict=True))
