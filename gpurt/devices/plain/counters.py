"""Look combinations of features up; `ml/counters.py` describes the tables."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.ml.counters import MIX, Counters, Kind
from gpurt.ml.keys import ordered


def prepare(xp: Namespace, counters: Counters) -> Callable[[Array, Array], Array]:
    def look_up(hashes: Array, numbers: Array) -> Array:
        parts, number_keys = [numbers], ordered(numbers)
        for first, end, _, _, start, count, values, width, _ in counters.combinations.tolist():
            key = np.zeros(len(hashes), np.uint64)
            for kind, column, low, span in counters.terms[first:end].tolist():
                x = (number_keys if kind == Kind.NUMBER_TEST else hashes)[:, column]
                term = x if kind == Kind.HASH else x.astype(np.uint32) - low <= span
                key = MIX * (key + MIX * term.astype(np.uint64))
            at = counters.keys[start : start + count].searchsorted(key)
            at[counters.keys[start + at] != key] = count
            parts.append(counters.values[values + at[:, None] * width + np.arange(width)])
        return np.hstack(parts)

    return look_up
