"""Search in sorted tables, for compiled loops; the keys are those of `gpurt/ml/keys.py`.

A table is laid out as a tree whose nodes hold 16 keys, so that a vector comparison does the
work of four steps of a binary search. The lowest level is the table itself, and each level above
holds the last key of every full node below it. The levels are stored from the top down, each
padded with at least one key that is below nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpurt.devices.cpu.support.jit import inner, u64
from gpurt.devices.cpu.support.llvm import broadcast, call, intrinsic, load

TILE = 256  # searches that advance together
_BITS = 4
_NODE = 1 << _BITS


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


def index(tables: Iterable[np.ndarray], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The trees of sorted tables, end to end; and a row for each, with its start and its size."""
    padding = np.full(_NODE, np.iinfo(dtype).max, dtype)
    parts, places, end = [padding[:0]], [], 0
    for table in tables:
        places.append((end, len(table)))
        for shift in reversed(range(0, len(table).bit_length(), _BITS)):
            level = table[(1 << shift) - 1 :: 1 << shift]
            parts += level, padding[len(level) % _NODE :]
            end += len(level) + len(parts[-1])
    return np.concatenate(parts), np.array(places, np.uint64).reshape(-1, 2)


@inner
def count_below(trees: Any, start: Any, size: Any, wanted: Any, count: Any, out: Any) -> None:
    """For each of the first `count` wanted keys, how many of a table's keys are less than it.

    The searches take each step together and without branches, so their loads overlap.
    """
    shift = u64(0)
    while size >> shift:
        shift += u64(_BITS)
    for i in range(count):
        out[i] = 0
    while shift:
        for i in range(count):
            first = u64(out[i]) << u64(_BITS)
            out[i] = first + _count_in_node(trees, start + first, wanted[i])
        start += ((size >> shift) + u64(1)) << u64(_BITS)
        shift -= u64(_BITS)


@intrinsic(lambda trees, *_: types.uint64(trees, types.uint64, trees.dtype))
def _count_in_node(builder: Any, trees: Any, start: Any, wanted: Any) -> Any:
    lanes, count = 256 // wanted.type.width, start.type(0)  # not 512; see `llvm`
    for offset in range(0, _NODE, lanes):
        keys = load(builder, trees, builder.add(start, start.type(offset)), lanes)
        below = builder.icmp_signed("<", keys, broadcast(builder, wanted, lanes))
        bits = builder.zext(builder.bitcast(below, ir.IntType(lanes)), count.type)
        count = builder.add(count, call(builder, "ctpop.i64", count.type, bits))
    return count
