"""Padding with a constant or a mirror image."""

from __future__ import annotations

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value

_REFLECT, _SYMMETRIC = 0, 1


def _require_paddings(x: Value, paddings: Value) -> None:
    rules.require_integers(paddings=paddings)
    rules.require_shape((x.rank, 2), paddings=paddings)
    rules.require_at_least(0, paddings=paddings)


def _pad_stored(g: Emitter, x: Value, paddings: Value, value: Value | None, mode: str) -> Value:
    """Circle lists a pair for each axis; ONNX all the beginnings, and then all the ends."""
    axes = [x.layout.index(place) for place in range(x.rank)]
    pads = g.op("Gather", g.vector(paddings), [2 * axis + end for end in (0, 1) for axis in axes])
    return g.op("Pad", x.stored(), pads, value, mode=mode).transposed(x.layout)


def pad_with_zero(g: Emitter, op: Operator, x: Value, paddings: Value) -> Value:
    """Pad `x`, the operator's first input. If it is still quantised, zero is its zero point."""
    scale = op.inputs[0].quantisation if op.inputs[0] and x.dtype.kind != "f" else None
    zero = Value.constant(scale.zero_point.flat[0]) if scale else None
    return _pad_stored(g, x, paddings, zero, "constant")


@builds("PAD PADV2", "input paddings constant_values?", numbers=Numbers.MOVED)
def _pad(g: Emitter, op: Operator, x: Value, paddings: Value, value: Value | None) -> Value:
    _require_paddings(x, paddings)
    rules.require_single(constant_values=value)
    rules.require_one_type(input=x, constant_values=value)
    if value is None:
        return pad_with_zero(g, op, x, paddings)
    return _pad_stored(g, x, paddings, g.reshape(value, []) if value.rank else value, "constant")


@builds("MIRROR_PAD", "input paddings", numbers=Numbers.RAW)
def _mirror(g: Emitter, op: Operator, x: Value, paddings: Value) -> Value:
    _require_paddings(x, paddings)
    mode = op.options.mode
    rules.require(mode in (_REFLECT, _SYMMETRIC), "mode must be REFLECT or SYMMETRIC")
    if paddings.is_constant:
        for pair, n in zip(paddings.array.tolist(), x.shape, strict=True):
            fits = n is None or max(pair) <= max(n - (mode == _REFLECT), 0)
            rules.require(fits, f"paddings {pair} are too wide to mirror a length of {n}")

    if mode == _REFLECT:
        return _pad_stored(g, x, paddings, None, "reflect")
    for axis in range(x.rank):  # ONNX has no mode that repeats the edge
        if paddings.is_constant and not paddings.array[axis].any():
            continue
        before, after = (g.op("Gather", g.vector(paddings), 2 * axis + end) for end in (0, 1))
        length = g.op("Squeeze", g.lengths(x, [axis]), [0])
        place = g.op("Range", g.op("Sub", 0, before), g.op("Add", length, after), 1)
        place = g.op("Max", place, g.op("Sub", -1, place))
        place = g.op("Min", place, g.op("Sub", g.op("Sub", g.op("Mul", length, 2), 1), place))
        x = g.gather(x, place, axis)
    return x
