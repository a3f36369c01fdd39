"""Pooling, one tap at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.plain.taps import taps_of
from gpurt.windows import Window


def maximum(
    xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
) -> tuple[Array, Array | None]:
    y = np.full((*x.shape[:2], *window.output), lowest, x.dtype)
    for _, outputs, pixels in taps_of(window):
        np.maximum(y[outputs], x[pixels], out=y[outputs])
    if not with_indices:
        return y, None
    places, indices = np.arange(x.size).reshape(x.shape), np.full(y.shape, -1, np.int64)
    for _, outputs, pixels in taps_of(window):
        is_greatest = (x[pixels] == y[outputs]) | np.isnan(x[pixels])
        np.copyto(indices[outputs], places[pixels], where=is_greatest & (indices[outputs] < 0))
    return y, indices


def average(xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array:
    counted = window
    if count_padding:
        padded = tuple(map(sum, zip(window.image, window.before, window.after, strict=True)))
        counted = replace(window, image=padded, before=(0,) * len(padded), after=(0,) * len(padded))
    counts = _sums(np.broadcast_to(np.float32(1), (1, 1, *counted.image)), counted)
    return (_sums(x, window) / counts.clip(1)).astype(x.dtype, copy=False)


def norm(xp: Namespace, x: Array, window: Window, p: float) -> Array:
    powers = abs(x.astype(np.promote_types(x.dtype, np.float32))) ** p
    return (_sums(powers, window) ** (1 / p)).astype(x.dtype, copy=False)


def _sums(x: Array, window: Window) -> Array:
    y = np.zeros((*x.shape[:2], *window.output), np.promote_types(x.dtype, np.float32))
    for _, outputs, pixels in taps_of(window):
        y[outputs] += x[pixels]
    return y
