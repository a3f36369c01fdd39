"""Sorted keys in the order that `kernels_cuda/search.cuh` searches.

A heap is a search tree without pointers. Its root is at 1, place 0 is unused, and the keys at 2i
and 2i + 1 are the roots of the lower and the higher keys under the one at i.
"""

from __future__ import annotations

import numpy as np


def arranged(items: np.ndarray) -> np.ndarray:
    """Items that go with sorted keys, in heap order. The extra last one takes the unused place."""
    places = np.arange(1, len(items))
    across, _ = np.frexp(2 * places + 1)  # how far to the right each place is, from 0.5 to 1
    heap = np.empty_like(items)
    heap[0], heap[places[np.argsort(across)]] = items[-1], items[:-1]
    return heap
