"""Arrow strings to codes on the CPU, where a hash table mispredicts less than a binary search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import jit, u64
from gpurt.ml.vocabulary import Strings, Vocabulary

_SPAN = 1 << 16  # strings to a task
_FREE = -1


def prepare(xp: Namespace, vocabulary: Vocabulary) -> Callable[[Strings, Array], None]:
    slots = np.full(1 << (4 * len(vocabulary.codes)).bit_length(), _FREE, np.int32)
    _insert(*vocabulary.keys, slots)

    def search(strings: Strings, out: Array) -> None:
        def task(i: int) -> None:
            first, last = i * _SPAN, (i + 1) * _SPAN
            column = strings.offsets[first : last + 1], strings.data
            _find(*column, *vocabulary.keys, slots, vocabulary.codes, out[first:last])

        xp.parallel(task, -(-len(out) // _SPAN))

    return search


@jit
def _hash(data: Any, begin: Any, end: Any) -> Any:
    """FNV-1a, with its strong high bits folded into the low ones."""
    state = u64(0xCBF29CE484222325)
    for i in range(begin, end):
        state = (state ^ u64(data[i])) * u64(0x100000001B3)
    return state ^ (state >> u64(32))


@jit
def _insert(offsets: Any, data: Any, slots: Any) -> None:
    mask = u64(len(slots) - 1)
    for key in range(len(offsets) - 1):
        slot = _hash(data, u64(offsets[key]), u64(offsets[key + 1])) & mask
        while slots[slot] != _FREE:
            slot = (slot + u64(1)) & mask
        slots[slot] = key


@jit
def _find(
    offsets: Any, data: Any, key_offsets: Any, key_data: Any, slots: Any, codes: Any, out: Any
) -> None:
    mask, size = u64(len(slots) - 1), u64(len(data))
    for i in range(len(out)):
        # Offsets come from the caller, so they are clamped, never trusted.
        end = min(u64(offsets[i + 1]), size)
        begin = min(u64(offsets[i]), end)
        slot = _hash(data, begin, end) & mask
        code = codes[-1]
        while slots[slot] != _FREE:
            key = slots[slot]
            at = u64(key_offsets[key])
            if u64(key_offsets[key + 1]) - at == end - begin:
                differs = u64(0)
                for j in range(end - begin):
                    differs |= u64(data[begin + u64(j)] ^ key_data[at + u64(j)])
                if differs == 0:
                    code = codes[key]
                    break
            slot = (slot + u64(1)) & mask
        out[i] = code
