"""Place rows among a forest's thresholds; `gpurt/ml/splits.py` says what a bin is."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices.cpu.support.jit import inner, u32, u64
from gpurt.devices.cpu.support.search import count_below, key_of

# With this many rows, so few cuts are quicker to try one by one than to search. They fit one node
# of `search.index`, so they lie side by side.
_MANY_ROWS, _FEW_CUTS = 32, 15


@inner
def place_in_bins(x: Any, features: Any, cuts: Any, places: Any, bins: Any, stride: Any) -> None:
    """A slot's bins go side by side, from `slot * stride` on."""
    rows = u64(len(x))
    above, found = np.empty(rows, cuts.dtype), np.empty(rows, np.uint32)
    column = np.empty(rows, x.dtype)  # once gathered, values become keys a vector at a time
    for slot in range(u64(len(features))):
        feature, start, size = u64(features[slot]), places[slot, 0], places[slot, 1]
        for i in range(rows):
            column[i] = x[i, feature]
        for i in range(rows):
            above[i] = key_of(column[i]) + 1  # no float has the last key
        if rows >= _MANY_ROWS and size <= _FEW_CUTS:
            _count_one_by_one(cuts, start, size, above, rows, found)
        else:
            count_below(cuts, start, size, above, rows, found)
        for i in range(rows):
            bins[slot * stride + i] = found[i]


@inner
def _count_one_by_one(cuts: Any, start: Any, size: Any, above: Any, rows: Any, found: Any) -> None:
    for i in range(rows):
        found[i] = 0
    for at in range(start, start + size):
        cut = cuts[at]
        for i in range(rows):
            found[i] += u32(cut < above[i])
