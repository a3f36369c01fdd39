"""Look combinations of features up on the CPU; `gpurt/ml/counters.py` describes the tables.

The tables of a model seldom fit the cache. So a tile of rows takes each step together and without
branches, and its loads overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import inner, jit, u32, u64
from gpurt.devices.cpu.support.llvm import broadcast, call, intrinsic, keep_scalar, load
from gpurt.devices.cpu.support.search import TILE, key_of
from gpurt.ml import counters as layout
from gpurt.ml.counters import MIX, PADDING, Counters, Kind

_HASH, _NUMBER_TEST = Kind.HASH.value, Kind.NUMBER_TEST.value
_TASK_ROWS = 8 * TILE


def prepare(xp: Namespace, counters: Counters) -> Callable[[Array, Array], Array]:
    tables, width = counters.arrays, counters.width

    def look_up(hashes: Array, numbers: Array) -> Array:
        hashes, numbers = np.ascontiguousarray(hashes), np.ascontiguousarray(numbers)
        out = np.empty((len(hashes), numbers.shape[1] + width), np.float32)

        def task(i: int) -> None:
            span = slice(i * _TASK_ROWS, (i + 1) * _TASK_ROWS)
            _look_up(hashes[span], numbers[span], *tables, out[span])

        xp.parallel(task, -(-len(out) // _TASK_ROWS))
        return out

    return look_up


@jit
def _look_up(
    hashes: Any,
    numbers: Any,
    combinations: Any,
    terms: Any,
    directories: Any,
    keys: Any,
    values: Any,
    out: Any,
) -> None:
    hash_width, number_width = u64(hashes.shape[1]), u64(numbers.shape[1])
    columns = np.empty((hashes.shape[1] + numbers.shape[1], TILE), np.int32)
    wanted, found = np.empty(TILE, np.uint64), np.empty(TILE, np.uint32)
    for first in range(0, len(out), TILE):
        top, count = u64(first), u64(min(TILE, len(out) - first))
        for i in range(count):
            for j in range(hash_width):
                columns[j, i] = hashes[top + i, j]
            for j in range(number_width):
                out[top + i, j] = number = numbers[top + i, j]
                columns[hash_width + j, i] = key_of(number)

        for each in combinations:
            own_terms = terms[each[layout.FIRST_TERM] : each[layout.END_TERM]]
            _fold(own_terms, columns, hash_width, count, wanted)
            _search(each, directories, keys, wanted, count, found)
            start, width = u64(each[layout.FIRST_VALUE]), u64(each[layout.WIDTH])
            target = number_width + each[layout.TARGET]
            for k in range(width):
                for i in range(count):
                    out[top + i, target + k] = values[start + found[i] * width + k]


@inner
def _fold(terms: Any, columns: Any, hash_width: Any, count: Any, wanted: Any) -> None:
    """A key is the sum of its terms times powers of MIX, so a test needs no multiplication."""
    for i in range(count):
        wanted[i] = 0
    power = u64(MIX)
    for t in range(len(terms) - 1, -1, -1):
        kind, low, span = terms[t, 0], terms[t, 2], terms[t, 3]
        column = u64(terms[t, 1]) + (hash_width if kind == _NUMBER_TEST else u64(0))
        power *= u64(MIX)
        if kind == _HASH:
            for i in range(count):
                wanted[i] += u64(np.int64(columns[column, i])) * power
        else:
            for i in range(count):
                wanted[i] += power if u32(columns[column, i] - low) <= span else u64(0)


@inner
def _search(each: Any, directories: Any, keys: Any, wanted: Any, count: Any, found: Any) -> None:
    directory, shift = u64(each[layout.DIRECTORY]), u64(each[layout.SHIFT])
    first, unseen = u64(each[layout.FIRST_KEY]), u64(each[layout.KEYS])
    for i in range(count):
        keep_scalar()
        found[i] = directories[directory + (wanted[i] >> shift)]
    for i in range(count):
        at, key = first + found[i], wanted[i]
        at += _count_below(keys, at, key)
        while keys[at] < key:
            at += u64(1)
        is_known = -u64(keys[at] == key)
        found[i] = (at - first) & is_known | unseen & ~is_known


@intrinsic(lambda keys, *_: types.uint64(keys, types.uint64, types.uint64))
def _count_below(builder: Any, keys: Any, start: Any, key: Any) -> Any:
    """Among the PADDING keys from `start` on."""
    below = builder.icmp_unsigned(
        "<", load(builder, keys, start, PADDING), broadcast(builder, key, PADDING)
    )
    bits = builder.zext(builder.bitcast(below, ir.IntType(PADDING)), key.type)
    return call(builder, "ctpop.i64", key.type, bits)
