"""Piecewise linear functions, such as an isotonic calibration."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.ops.facts import POINTWISE
from gpurt.ops.registry import op


@op("Interpolate", domain=INTERNAL, prepared=True, **POINTWISE)
def interpolate(
    xp: Namespace, *, knots: np.ndarray, values: np.ndarray
) -> Callable[[Array], Array]:
    """As `numpy.interp`: straight between the rising `knots`, and level beyond them."""
    slopes = np.append(np.diff(values) / np.diff(knots), values.dtype.type(0))
    starts, ends, heights, rises = map(xp.upload, (knots, knots[1:], values, slopes))

    def run(x: Array) -> Array:
        x = xp.clip(x, knots[0], knots[-1])
        piece = xp.searchsorted(ends, x, side="right")
        return rises.take(piece) * (x - starts.take(piece)) + heights.take(piece)

    return run
