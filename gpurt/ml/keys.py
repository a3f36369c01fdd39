"""Numbers as integers that order and compare the same way, and sorted tables of them.

The GPU flushes subnormal floats to zero when it compares them, and NaN equals nothing. Integer
keys have neither trouble. `kernels_cuda/exact.cuh` computes the same keys.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


def key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)


def ordered(values: np.ndarray) -> np.ndarray:
    """Each value's key. Both zeros have one key, and every NaN has the lowest."""
    dtype = key_dtype(values.dtype)
    if values.dtype.kind != "f":
        return values.astype(dtype)
    magnitude = np.abs(values).view(dtype)
    keys = np.where(np.signbit(values), -magnitude, magnitude)
    return np.where(np.isnan(values), np.iinfo(dtype).min, keys)


@dataclass(frozen=True, eq=False)
class LookupTable:
    """A map from numbers to numbers."""

    keys: np.ndarray  # distinct, in the order of their integer keys, in the input's dtype
    values: np.ndarray  # one for each key, and last the default

    @classmethod
    def build(cls, keys: np.ndarray, values: np.ndarray, last_wins: bool = True) -> LookupTable:
        """`values` ends with the default."""
        order = np.arange(len(keys))[:: -1 if last_wins else 1]
        chosen = order[np.unique(ordered(keys)[order], return_index=True)[1]]
        return cls(keys[chosen], values[np.append(chosen, len(keys))])

    def find(self, x: np.ndarray) -> np.ndarray:
        """Where in `values` each element's value is."""
        keys, wanted = ordered(self.keys), ordered(x.astype(self.keys.dtype))
        at = np.searchsorted(keys, wanted)
        return np.where(at < np.searchsorted(keys, wanted, side="right"), at, len(keys))


class Ranges(LookupTable):
    """Each float key's value holds until the next key. The default is for NaN and all lower."""

    def find(self, x: np.ndarray) -> np.ndarray:
        return np.searchsorted(ordered(self.keys), ordered(x.astype(self.keys.dtype)), "right") - 1
