"""Depthwise convolution on the CPU."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.convolution import finishing_of, unfold
from gpurt.devices.cpu.support.float_loops import activate
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import Phases, over_planes, phases_of
from gpurt.devices.epilogue import Epilogue
from gpurt.windows import Window


def convolve(xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
    channels, multiplier, taps = w.shape
    y = np.empty((len(x), channels * multiplier, *window.output), x.dtype)
    arguments = flat(x), flat(w), multiplier, phases_of(window), *finishing_of(epilogue, y)
    planes, work = len(x) * y.shape[1], window.positions * taps
    over_planes(xp, planes, work, _depthwise, *arguments, y.reshape(-1))
    return y


@jit(fastmath={"contract"})
def _depthwise(
    first_plane: int,
    end_plane: int,
    x: Array,
    w: Array,
    multiplier: int,
    phases: Phases,
    bias: Array,
    residual: Array,
    activation: tuple,
    y: Array,
) -> None:
    sweep, shifts, rows, width = phases
    split = np.empty(len(sweep.rows) * len(sweep.spans) * sweep.positions, x.dtype)
    sums, taps = np.empty(rows[-1] + width, x.dtype), len(shifts)
    for plane in range(first_plane, end_plane):
        filter_, start = plane % len(bias), plane // multiplier * sweep.positions
        unfold(x, sweep, 1, start, start + sweep.positions, split)
        sums[:] = bias[filter_]
        weights = w[filter_ * taps :]
        for tap in range(0, taps - 2, 3):  # three at a time, to load and store the sums less often
            a, b, c = shifts[tap], shifts[tap + 1], shifts[tap + 2]
            wa, wb, wc = weights[tap], weights[tap + 1], weights[tap + 2]
            for i in range(len(sums)):
                total = sums[i] + wa * split[uint64(a + i)]
                sums[i] = total + wb * split[uint64(b + i)] + wc * split[uint64(c + i)]
        for tap in range(taps - taps % 3, taps):
            a, wa = shifts[tap], weights[tap]
            for i in range(len(sums)):
                sums[i] += wa * split[uint64(a + i)]
        for row in range(len(rows)):
            source, to = rows[row], (plane * len(rows) + row) * width
            for i in range(width):
                value = sums[uint64(source + i)]
                if len(residual):
                    value += residual[uint64(to + i)]
                y[uint64(to + i)] = activate(value, activation)
