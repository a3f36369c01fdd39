"""Memory that the CPU's recordings share, since they never run at the same time."""

from __future__ import annotations

import numpy as np

_LINE = 64  # bytes


class Blocks:
    def __init__(self) -> None:
        self._all = dict[int, np.ndarray]()  # by their ids
        self.nbytes = 0

    def take(self, nbytes: int, busy: set[int]) -> np.ndarray:
        """Aligned bytes in the smallest block that is not `busy`, which it then is."""
        idle = (block for key, block in self._all.items() if key not in busy)
        block = min((x for x in idle if len(x) >= nbytes + _LINE), key=len, default=None)
        if block is None:
            # Sizes are few, so that a longer sentence seldom needs blocks of its own.
            step = 1 << max(nbytes.bit_length() - 2, 6)
            block = np.empty(-(-nbytes // step) * step + _LINE, np.uint8)
            self._all[id(block)] = block
            self.nbytes += len(block)
        busy.add(id(block))
        return block[-block.ctypes.data % _LINE :][:nbytes]
