"""Follow the tours of `gpurt/ml/tours.py` on the CPU, with a tile of rows in the vector lanes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.forest_bins import place_in_bins
from gpurt.devices.cpu.support.jit import jit, u32, u64
from gpurt.devices.cpu.support.llvm import aligned_empty
from gpurt.devices.cpu.support.search import index
from gpurt.ml import tours as layout
from gpurt.ml.tours import POINTS, Tours

_TILE = 64  # rows
_CELL = POINTS * _TILE


def prepare(xp: Namespace, tours: Tours) -> Callable[[Array], Array]:
    cuts = np.split(tours.cuts, tours.cut_starts[1:-1])
    binning = tours.features, *index(cuts, tours.cuts.dtype)
    tables = tours.steps, tours.sets, tours.shares, tours.votes, tours.rules, tours.cells

    def explain(x: Array) -> Array:
        x = np.ascontiguousarray(x)
        out = np.zeros((len(x), len(tours.bias), x.shape[1] + 1), tours.votes.dtype)
        out[:, :, -1] = tours.bias

        def explain_tile(number: int) -> None:
            span = slice(number * _TILE, (number + 1) * _TILE)
            _explain(x[span], *binning, tours.tours, *tables, out[span])

        xp.parallel(explain_tile, -(-len(x) // _TILE))
        return out

    return explain


@jit(fastmath={"contract"})
def _explain(x, features, cuts, places, tours, steps, sets, shares, votes, rules, cell_count, out):
    rows, real = u64(len(x)), votes.dtype.type
    bins = aligned_empty(len(features) * _TILE, steps)
    place_in_bins(x, features, cuts, places, bins, u64(_TILE))
    cells, on_path = (
        aligned_empty(cell_count * _CELL, votes),
        aligned_empty(cell_count * _TILE, votes),
    )
    sums = np.zeros(len(features) * _TILE)
    taken = aligned_empty(_TILE, votes)
    for number in range(len(tours)):
        tour = tours[number]
        rule = rules[tour[layout.RULE]]
        for i in range(rows):
            on_path[i] = 1
            for q in range(POINTS):
                cells[u64(q * _TILE) + i] = rule[2, q]
        for at in range(tour[layout.FIRST_STEP], tour[layout.END_STEP]):
            flags, low, span = (
                steps[at, layout.FLAGS],
                steps[at, layout.LOW],
                steps[at, layout.SPAN],
            )
            slot = u64(steps[at, layout.SLOT] * _TILE)
            own, below = u64(steps[at, layout.OWN] * _CELL), u64(steps[at, layout.BELOW] * _CELL)
            earlier = u64(steps[at, layout.EARLIER] * _TILE)
            if flags & layout.IS_SET:
                for i in range(rows):
                    taken[i] = sets[low + (bins[slot + i] >> 5)] >> (bins[slot + i] & 31) & 1
            else:
                for i in range(rows):
                    taken[i] = u32(bins[slot + i] - low) <= span
            r0, r1, passing = shares[at, 0], shares[at, 1], shares[at, 2]
            v0, v1 = votes[tour[layout.COLUMN], at, 0], votes[tour[layout.COLUMN], at, 1]
            for q in range(POINTS):
                inverse = real(1) / (rule[0, q] + passing * rule[1, q])
                known, slope = rule[0, q] * inverse, passing * inverse * inverse
                o = u64(q * _TILE)
                for i in range(rows):
                    on, reach = on_path[earlier + i], cells[own + o + i]
                    d0, d1 = on * (taken[i] - r0), on * (real(1) - taken[i] - r1)
                    m0, m1 = r0 + known * d0, r1 + known * d1
                    if flags & layout.DOWN:
                        cells[below + o + i], cells[below + o + u64(_CELL) + i] = (
                            reach * m0,
                            reach * m1,
                        )
                    else:
                        s0 = v0 if flags & layout.FIRST_IS_LEAF else cells[below + o + i]
                        s1 = (
                            v1
                            if flags & layout.SECOND_IS_LEAF
                            else cells[below + o + u64(_CELL) + i]
                        )
                        cells[own + o + i] = m0 * s0 + m1 * s1
                        sums[slot + i] += reach * slope * (d0 * s0 + d1 * s1)
            if flags & layout.DOWN:
                b = u64(steps[at, layout.BELOW] * _TILE)
                for i in range(rows):
                    on = on_path[earlier + i]
                    on_path[b + i], on_path[b + u64(_TILE) + i] = on * taken[i], on - on * taken[i]
        target = tour[layout.TARGET]
        if number + 1 == len(tours) or tours[number + 1, layout.TARGET] != target:
            for s in range(len(features)):
                for j in range(len(x)):
                    out[j, target, features[s]] = sums[s * _TILE + j]
            sums[:] = 0
