"""Weighted sums of an array's elements on the CPU: along one axis, or at scattered points."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.jit import flat, jit
from gpurt.devices.cpu.support.sweep import over_planes


def along_axis(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    y = tape.empty((len(x), len(indices), x.shape[2]), x.dtype)
    tape.run(_filter_lines, xp, x, indices, weights, y)
    return y


def _filter_lines(xp: Namespace, x: Array, indices: Array, weights: Array, y: Array) -> None:
    (outer, length, inner), y[...] = x.shape, 0
    arguments = flat(x), length, inner, indices, weights, y.reshape(-1)
    over_planes(xp, outer, indices.size * inner, _filter, *arguments)


def at_points(xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
    (taps, images, points), (_, channels, pixels) = indices.shape, x.shape
    y = np.zeros((images, channels, points), x.dtype)
    arguments = flat(x), pixels, flat(indices), flat(weights), taps, y
    over_planes(xp, images * channels, taps * points, _sample, *arguments)
    return y


@jit
def _sample(
    first: int, end: int, x: Array, pixels: int, indices: Array, weights: Array, taps: int, y: Array
) -> None:
    images, channels, points = y.shape
    for plane in range(first, end):
        image, channel = divmod(plane, channels)
        for tap in range(taps):
            for i in range(points):
                at = uint64((tap * images + image) * points + i)
                if weights[at] != 0:
                    y[image, channel, i] += weights[at] * x[uint64(plane * pixels + indices[at])]


@jit
def _filter(
    first: int,
    end: int,
    x: Array,
    length: int,
    inner: int,
    indices: Array,
    weights: Array,
    y: Array,
) -> None:
    outputs, taps = indices.shape
    for line in range(first, end):
        for i in range(outputs):
            to = (line * outputs + i) * inner
            for tap in range(taps):
                weight, source = weights[i, tap], (line * length + indices[i, tap]) * inner
                if weight == 0:
                    continue
                if inner == 1:  # spare the last axis the set-up of a vector loop
                    y[uint64(to)] += weight * x[uint64(source)]
                else:
                    for j in range(inner):
                        y[uint64(to + j)] += weight * x[uint64(source + j)]
