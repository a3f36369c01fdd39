"""Binary search for compiled loops; the keys are those of `gpurt/tabular/keys.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.backends.cpu.jit import inner

TILE = 256  # searches that advance together

# Numba checks signed indices for wrap-around, which is slow.
u32: Any = np.uint32
u64: Any = np.uint64


@inner
def key_of(x: Any) -> Any:
    if isinstance(x, np.float32):
        bits32 = np.float32(x).view(np.int32)
        size32 = bits32 & 0x7FFFFFFF
        return np.int64(-(2**31) if size32 > 0x7F800000 else -size32 if bits32 < 0 else size32)
    if isinstance(x, np.float64):
        bits = np.float64(x).view(np.int64)
        size = bits & 0x7FFFFFFFFFFFFFFF
        return np.int64(
            -0x7FFFFFFFFFFFFFFF - 1 if size > 0x7FF0000000000000 else -size if bits < 0 else size
        )
    return np.int64(x)


@inner
def count_up_to(keys: Any, start: int, end: int, wanted: Any, count: int, out: Any) -> None:
    """For each of the first `count` wanted keys, how many of `keys[start:end]` are at most it.

    The searches take each step together and without branches, so their loads overlap. A step
    finds one more bit of the answer: the compiler would turn a conditional move into a branch.
    """
    lanes, size, bits = u64(count), u64(end - start), 0
    while size >> u64(bits):
        bits += 1
    table = keys[start:end]
    for i in range(lanes):
        out[i] = 0
    for bit in range(bits - 1, -1, -1):
        for i in range(lanes):
            above = u64(out[i]) * u64(2)
            probe = min((above + u64(1)) << u64(bit), size) - u64(1)
            out[i] = above + u64(table[probe] <= wanted[i])
    for i in range(lanes):
        out[i] = min(u64(out[i]), size)
