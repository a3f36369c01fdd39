"""ONE_HOT, which differs from ONNX's OneHot in its inputs and over negative indices."""

from __future__ import annotations

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value


@builds("ONE_HOT", "indices depth on_value off_value", numbers=Numbers.RAW)
def _one_hot(
    g: Emitter, op: Operator, indices: Value, depth: Value, on: Value, off: Value
) -> Value:
    for role, x in {"depth": depth, "on_value": on, "off_value": off}.items():
        is_scalar = x.rank == 0 if op.in_circle else x.size == 1  # LiteRT takes shape [1] too
        rules.require(is_scalar, f"{role} must be a scalar, not of shape {rules.spell(x.shape)}")
    rules.require_one_type(on_value=on, off_value=off)
    rules.require_integers(indices=indices, depth=depth)
    rules.require_at_least(0, depth=depth)
    axis = op.options.axis
    rule = f"axis must be from -1 to {indices.rank}, the rank of the indices, not {axis}"
    rules.require(-1 <= axis <= indices.rank, rule)

    # A negative index selects nothing here. ONNX would count it from the end.
    indices = g.cast(indices, np.promote_types(indices.dtype, np.int32))
    indices = g.map("Where", g.map("Less", indices, 0), np.iinfo(indices.dtype).max, indices)
    values = g.join(g.reshape(off, [1]), g.reshape(on, [1]))
    depth = g.reshape(depth, []) if depth.rank else depth
    if indices.rank:
        return g.op("OneHot", indices, depth, values, axis=axis)
    return g.op("Squeeze", g.op("OneHot", g.with_rank(indices, 1), depth, values), [0])
