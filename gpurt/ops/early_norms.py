"""The layer norms that onnxruntime put in the default domain before ONNX had its own.

Their result has the type of the scale, which may not be that of the input. Only training reads
their statistics, so those come from a second node, which is nearly always pruned.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.ops.builder import Builder
from gpurt.ops.formals import REAL, checked, optional, required
from gpurt.ops.phrases import cast
from gpurt.ops.registry import op


@op("LayerNormalization", lowering=True)
def layer_normalization(
    builder: Builder, *inputs: str, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[str, ...]:
    (x,) = checked(builder, inputs[:1], X=required(REAL))
    scale, shift = checked(builder, inputs[1:], Scale=required(REAL), B=optional(REAL))
    settings = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    y = builder.emit("LayerNormalization", _promoted(builder, [x, scale, shift]), **settings)
    statistics = _statistics(builder, x, scale, axis, epsilon, stash_type)
    return _as(builder, y, builder.tensor(scale).dtype), *statistics


@op("SimplifiedLayerNormalization", lowering=True)
def simplified_layer_normalization(
    builder: Builder, *inputs: str, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[str, ...]:
    (x,) = checked(builder, inputs[:1], X=required(REAL))
    (scale,) = checked(builder, inputs[1:], scale=required(REAL))
    settings = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    y = builder.emit("RMSNormalization", [x, scale], builder.tensor(scale).dtype, **settings)

    # The mean square is the square of the mean, plus the variance.
    mean, inverse = _statistics(builder, x, scale, axis, epsilon, stash_type)
    deviation = builder.emit("Reciprocal", [inverse])
    squares = [builder.emit("Mul", [value, value]) for value in (mean, deviation)]
    return y, builder.emit("Reciprocal", [builder.emit("Sqrt", [builder.emit("Add", squares)])])


def _statistics(
    builder: Builder, x: str, scale: str, axis: int, epsilon: float, stash_type: int
) -> tuple[str, ...]:
    """The mean, and the inverse of the standard deviation."""
    if (stash := dtypes.from_onnx(stash_type)) not in REAL:
        raise ModelError(f"stash_type is {dtypes.name(stash)}, expected a float type")
    settings = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    inputs = _promoted(builder, [x, scale])
    return builder.emit_many("LayerNormalization", inputs, [None, stash, stash], **settings)[1:]


def _promoted(builder: Builder, values: Sequence[str]) -> list[str]:
    widest = np.result_type(*(builder.tensor(value).dtype for value in values if value))
    return [_as(builder, value, widest) for value in values if value]


def _as(builder: Builder, x: str, dtype: np.dtype) -> str:
    return x if builder.tensor(x).dtype == dtype else cast(builder, x, dtype)
