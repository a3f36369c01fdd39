"""Resize an image to a given height and width."""

from __future__ import annotations

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value

_MAX_SIDE = 1 << 20  # tables of source pixels are built at load, so a damaged size must stop here


def _require_size(x: Value, size: Value) -> None:
    rules.require_rank(4, input=x)
    rules.require_integers(size=size)
    rules.require_shape((2,), size=size)
    rules.require_at_least(1, size=size)
    if size.is_constant:
        rules.require(max(size.tolist()) <= _MAX_SIDE, f"size must be at most {_MAX_SIDE}")


@builds("RESIZE_BILINEAR", "input size")
def _bilinear(g: Emitter, op: Operator, x: Value, size: Value) -> Value:
    _require_size(x, size)
    rules.require_real(input=x)
    both = op.options.alignCorners and op.options.halfPixelCenters
    rules.require(not both, "align_corners and half_pixel_centers exclude each other")

    mapping = "half_pixel" if op.options.halfPixelCenters else "asymmetric"
    mapping = "align_corners" if op.options.alignCorners else mapping
    inputs = x.channels_first(), None, None, g.vector(size)
    y = g.op("Resize", *inputs, axes=[2, 3], mode="linear", coordinate_transformation_mode=mapping)
    return y.channels_last()


@builds("RESIZE_NEAREST_NEIGHBOR", "input size", numbers=Numbers.MOVED)
def _nearest(g: Emitter, op: Operator, x: Value, size: Value) -> Value:
    """Gathers rows and columns: ONNX's Resize lacks the half-pixel mode, and rounds otherwise."""
    _require_size(x, size)
    for axis in (2, 1):
        old = g.op("Squeeze", g.lengths(x, [axis]), [0])
        new = g.op("Gather", g.vector(size), axis - 1)
        x = g.gather(x, _nearest_sources(g, op, old, new), axis)
    return x


def _nearest_sources(g: Emitter, op: Operator, old: Value, new: Value) -> Value:
    """The pixel that each new one copies. The arithmetic is float32, as ties depend on that."""
    last = g.op("Sub", old, 1)
    span, steps = old, new
    if op.options.alignCorners:
        span = g.op("Where", g.op("Less", 1, new), last, old)
        steps = g.op("Max", g.op("Sub", new, 1), 1)
    scale = g.op("Div", g.cast(span, np.float32), g.cast(steps, np.float32))
    place = g.cast(g.op("Range", 0, new, 1), np.float32)
    if op.options.halfPixelCenters:
        place = g.op("Add", place, 0.5)
    place = g.op("Mul", place, scale)
    if op.options.alignCorners:  # rounds halves up; in double, adding a half loses nothing
        place = g.op("Add", g.cast(place, np.float64), 0.5)
    return g.op("Min", g.cast(place, np.int64), last)
