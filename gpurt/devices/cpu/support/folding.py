"""The sums that turn columns back into an image, for transposed convolution and Col2Im."""

from __future__ import annotations

from numba import uint64

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import Sweep, over_planes, sweep_of
from gpurt.windows import Window


def fold(xp: Namespace, columns: Array, window: Window, out: Array) -> None:
    arguments = flat(columns), sweep_of(window), out.reshape(-1)
    over_planes(xp, len(out), window.positions * window.taps, _fold, *arguments)


@jit
def _fold(first_plane: int, end_plane: int, columns: Array, sweep: Sweep, out: Array) -> None:
    rows, spans, stride, width, pixels, positions = sweep
    for plane in range(first_plane, end_plane):
        for row_tap in range(len(rows)):
            for tap in range(len(spans)):
                source = ((plane * len(rows) + row_tap) * len(spans) + tap) * positions
                for row in range(rows.shape[1]):
                    if rows[row_tap, row] >= 0:
                        to = plane * pixels + rows[row_tap, row] + spans[tap, 2]
                        for i in range(spans[tap, 0], spans[tap, 1]):
                            out[uint64(to + i * stride)] += columns[uint64(source + i)]
                    source += width
