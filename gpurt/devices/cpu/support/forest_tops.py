"""Take many rows through the top of a tree at once, in vector registers.

A row holds the node where it would leave the top if every test still to come failed. Each range
of bins that passes a test is then a *jump*: rows that hold `here`, and whose bin is in the range,
hold `there` instead. Every row tries every jump, parents first. That wastes most of the tests,
but near the root it is still much cheaper than following each row's own path.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpurt.devices.cpu.support.jit import HAS_AVX512
from gpurt.devices.cpu.support.llvm import INT, broadcast, intrinsic, load, store
from gpurt.devices.cpu.support.search import TILE
from gpurt.ml.forest import CHILD, NODE_BASE, ROOT, SET_BASE, SLOT, SPAN, Forest

LANES = 128  # rows that jump together

# The columns of the table of tops. IS_WHOLE says that every row ends on a leaf.
FIRST_JUMP, END_JUMP, START, IS_WHOLE = range(4)

_STEP_COST = 48 if HAS_AVX512 else 24  # of a step along a row's own path, in jumps
_SET_STEP_COST = 3 * _STEP_COST


def plan(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """A top for each tree, and the jumps of them all."""
    nodes, leaf = forest.nodes, np.iinfo(forest.nodes.dtype).max
    bases, first_tree, group = np.unique(
        forest.trees[:, NODE_BASE], return_index=True, return_inverse=True
    )
    splits = np.flatnonzero(nodes[:, SPAN] != leaf)
    first = np.searchsorted(splits, bases)
    counts = np.diff(first, append=len(splits))
    owner, records = np.arange(len(bases)).repeat(counts), nodes.take(splits, axis=0)
    child = bases.repeat(counts) + records[:, CHILD]
    ranges, low, span = _ranges(forest, records, forest.trees[first_tree, SET_BASE].repeat(counts))

    # A top is the whole tree if that costs about three steps, or else as much as costs about one.
    step = _SET_STEP_COST if forest.sets.size else _STEP_COST
    spent = np.append(0, np.cumsum(ranges))
    whole = spent[first + counts] - spent[first] <= 3 * step
    budget = np.where(whole, 3 * step, 4 * step // 3)
    # Where two paths meet, the node that a row holds does not tell which it is on.
    tangled = np.zeros(len(bases), bool)
    tangled[owner[np.bincount(child)[child] > 1]] = True
    on_top = spent[1:] <= np.where(tangled, -1, spent[first] + budget).repeat(counts)

    held, top = np.arange(len(nodes)), splits[on_top]
    held[top] = ends = child[on_top] + 1
    while not np.array_equal(ends, further := held[ends]):
        held[top] = ends = further

    kept, split = on_top.repeat(ranges), np.flatnonzero(on_top).repeat(ranges[on_top])
    here, there = (held[at[split]] - bases[owner[split]] for at in (splits, child))
    jumps = _packed(records[split, SLOT], low[kept], span[kept], here, there)
    bounds = np.searchsorted(owner[split], [group, group + 1])
    start = held[bases[group] + forest.trees[:, ROOT]] - bases[group]
    return np.stack([*bounds, start, (whole & ~tangled)[group]], axis=1), jumps


def _ranges(forest: Forest, splits: np.ndarray, set_base: np.ndarray) -> tuple[np.ndarray, ...]:
    """How many ranges pass each split's test, and their lows and spans. A set has one for a bin."""
    slot, low, span, _ = splits.T
    counts, is_set = np.ones(len(splits), np.int64), span == np.iinfo(span.dtype).max - 1
    if not is_set.any():
        return counts, low, span
    words = np.flatnonzero(forest.sets)
    word, bit = np.nonzero(forest.sets[words, None] >> np.arange(32, dtype=np.uint32) & 1)
    members = 32 * words[word] + bit

    origin = 32 * (set_base.astype(np.int64) + low)
    first, end = np.searchsorted(members, [origin, origin + np.diff(forest.cut_starts)[slot] + 1])
    counts[is_set] = (end - first)[is_set]
    of_set, low, span, origin, shift = (
        np.repeat(x, counts) for x in (is_set, low, span, origin, end - np.cumsum(counts))
    )
    low[of_set] = members[np.flatnonzero(of_set) + shift[of_set]] - origin[of_set]
    span[of_set] = 0
    return counts, low, span


def _packed(slot: np.ndarray, low: np.ndarray, span: np.ndarray, *nodes: np.ndarray) -> np.ndarray:
    """Words of 32 bits, which are free to broadcast; a field of 16 bits is in both halves."""
    sign = slot.dtype.type(1 << 8 * slot.itemsize - 1)  # flipped, as AVX2 compares only with a sign
    halves = np.uint32(0x10001 if slot.itemsize == 2 else 1)
    fields = [x.astype(np.uint32) * halves for x in (low ^ sign, span ^ sign, *nodes)]
    return np.stack([slot, *fields], axis=1)


@intrinsic(
    lambda jumps, first, end, start, bins, at, row: types.void(
        jumps, types.intp, types.intp, at.dtype, bins, at, types.intp
    )
)
def cross(
    builder: Any, jumps: Any, first: Any, end: Any, start: Any, bins: Any, at: Any, row: Any
) -> None:
    """Set LANES of `at`, from `row` on, to where `jumps[first:end]` take them from `start`."""
    field, index = bins.type.pointee, row.type
    vector, words = ir.VectorType(field, LANES), LANES * field.width // INT.width
    held = cgutils.alloca_once_value(builder, broadcast(builder, start, LANES))
    with cgutils.for_range(builder, end, first) as loop:
        jump = builder.gep(jumps, [builder.mul(loop.index, index(5))])
        slot, *fields = (builder.load(builder.gep(jump, [index(i)])) for i in range(5))
        low, span, here, there = (
            builder.bitcast(broadcast(builder, word, words), vector) for word in fields
        )
        column = builder.mul(builder.zext(slot, index), index(TILE))
        value = load(builder, bins, builder.add(column, row), LANES)
        inside = builder.icmp_signed("<=", builder.sub(value, low), span)
        before = builder.load(held)
        moving = builder.and_(builder.icmp_signed("==", before, here), inside)
        builder.store(builder.select(moving, there, before), held)
    store(builder, builder.load(held), at, row)
