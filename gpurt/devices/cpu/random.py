"""Random numbers that depend on a key alone, and are the same on both devices."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace


def uniform(xp: Namespace, shape: tuple[int, ...], key: tuple[int, int]) -> Array:
    return np.random.Generator(np.random.Philox(key=np.array(key, np.uint64))).random(shape)
