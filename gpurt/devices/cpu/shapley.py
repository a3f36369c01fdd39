"""Follow the tours of `gpurt/ml/tours.py` on the CPU.

A vector holds each of a tour's points for each row of a *bundle*, so a lone row has lanes too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.forest_bins import place_in_bins
from gpurt.devices.cpu.support.jit import inner, jit, u64
from gpurt.devices.cpu.support.llvm import aligned_empty
from gpurt.devices.cpu.support.search import index
from gpurt.devices.cpu.support.vectors import fold, full, load, repeat, store, tile, widen
from gpurt.ml.tours import (
    BELOW,
    DOWN,
    EARLIER,
    FIRST_IS_LEAF,
    FLAGS,
    IS_SET,
    LOW,
    OWN,
    POINTS,
    SECOND_IS_LEAF,
    SLOT,
    SPAN,
    TARGET,
    Tours,
)

_BUNDLE = 16  # rows
_FEW = 2  # rows; no more than these go one by one
_TASK_BUNDLES = 8  # that take a tour in turn, while its steps are in the cache


def prepare(xp: Namespace, tours: Tours) -> Callable[[Array], Array]:
    cuts = np.split(tours.cuts, tours.cut_starts[1:-1])
    binning = tours.features, *index(cuts, tours.cuts.dtype)
    tables = tours.steps, tours.sets, tours.shares, tours.votes, tours.rules
    touring = tours.tours, tables, tours.cells

    def explain(x: Array) -> Array:
        x, bundle = np.ascontiguousarray(x), 1 if len(x) <= _FEW else _BUNDLE
        out = np.zeros((len(x), len(tours.bias), x.shape[1] + 1), tours.votes.dtype)
        out[:, :, -1] = tours.bias
        task_rows = _BUNDLE * min(max(len(x) // (_BUNDLE * xp.threads), 1), _TASK_BUNDLES)

        def explain_span(number: int) -> None:
            span = slice(number * task_rows, (number + 1) * task_rows)
            _explainer(bundle)(x[span], binning, *touring, out[span])

        xp.parallel(explain_span, -(-len(x) // task_rows))
        return out

    return explain


@functools.cache
def _explainer(bundle: int) -> Any:
    """The loop for bundles of so many rows, which must be a constant in it."""
    lanes = POINTS * bundle

    @jit
    def explain(x: Any, binning: Any, tours: Any, tables: Any, cell_count: int, out: Any) -> None:
        features, cuts, places = binning
        bundles, slots = -(-len(x) // bundle), len(features)
        bins = np.zeros((bundles, slots * bundle), np.uint32)  # a slot's rows lie together
        sums = np.zeros((bundles, slots * bundle))
        room = aligned_empty(cell_count * lanes, out), aligned_empty(cell_count * bundle, out)
        for b in range(bundles):
            rows = x[b * bundle : (b + 1) * bundle]
            place_in_bins(rows, features, cuts, places, bins[b], u64(bundle))
        for number in range(len(tours)):
            for b in range(bundles):
                _follow(bundle, lanes, tours[number], tables, bins[b], room, sums[b])
            target = tours[number, TARGET]
            if number + 1 == len(tours) or tours[number + 1, TARGET] != target:
                for row in range(len(x)):
                    b, i = divmod(row, bundle)
                    for slot in range(slots):
                        out[row, target, features[slot]] = sums[b, slot * bundle + i]
                sums.fill(0)

    return explain


@inner
def _follow(rows: int, lanes: int, tour: Any, tables: Any, bins: Any, room: Any, sums: Any) -> None:
    """Take one bundle on one tour, and add its credits to `sums`."""
    (steps, sets, shares, votes, rules), (cells, on_path) = tables, room
    first_step, end_step, rule, column, _ = tour
    odds = load(rules, 2 * rule * POINTS, POINTS)
    store(cells, 0, repeat(load(rules, (2 * rule + 1) * POINTS, POINTS), rows))
    store(on_path, 0, full(rows, cells.dtype.type(1)))
    for at in range(u64(first_step), u64(end_step)):
        flags, slot, low = steps[at, FLAGS], steps[at, SLOT] * rows, steps[at, LOW]
        if flags & IS_SET:  # cell 1 belongs to no node
            for i in range(rows):
                on_path[rows + i] = sets[low + bins[slot + i] // 32] >> bins[slot + i] % 32 & 1
            taken = load(on_path, rows, rows)
        else:
            taken = widen(load(bins, slot, rows) - low <= steps[at, SPAN], cells)
        on = load(on_path, steps[at, EARLIER] * rows, rows)
        on0, on1 = on * taken, on - on * taken

        share0, share1, passing = shares[at, 0], shares[at, 1], shares[at, 2]
        pull0, pull1 = tile(on0 - on * share0, POINTS), tile(on1 - on * share1, POINTS)
        known = repeat(1 / (1 + passing * odds), rows)
        own, below = steps[at, OWN], steps[at, BELOW]
        reach = load(cells, own * lanes, lanes)
        if flags & DOWN:
            store(cells, below * lanes, reach * (share0 + known * pull0))
            store(cells, (below + 1) * lanes, reach * (share1 + known * pull1))
            store(on_path, below * rows, on0)
            store(on_path, (below + 1) * rows, on1)
            continue

        vote0, vote1 = full(lanes, votes[column, at, 0]), full(lanes, votes[column, at, 1])
        if not flags & FIRST_IS_LEAF:
            vote0 = load(cells, below * lanes, lanes)
        if not flags & SECOND_IS_LEAF:
            vote1 = load(cells, (below + 1) * lanes, lanes)
        gain = known * (pull0 * vote0 + pull1 * vote1)
        store(cells, own * lanes, gain + share0 * vote0 + share1 * vote1)
        credit = passing * fold(reach * known * gain, rows)
        store(sums, slot, load(sums, slot, rows) + widen(credit, sums))
