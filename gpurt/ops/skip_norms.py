"""onnxruntime's normalisations of a sum, which `passes/fusions/norms.py` makes one kernel again."""

from __future__ import annotations

import math

from gpurt.devices import Array, Namespace
from gpurt.devices.normalization import Normalization
from gpurt.dtypes import FLOAT32
from gpurt.graph import INTERNAL
from gpurt.ops.builder import Builder
from gpurt.ops.formals import MICROSOFT, REAL, checked, optional, required
from gpurt.ops.phrases import plus
from gpurt.ops.registry import op, with_facts

EPSILON = 1e-12
_SUM, _VECTOR = {"input": required(REAL, 2, 3), "skip": required(REAL, 2, 3)}, required(REAL, 1)


@op("SkipLayerNormalization", domain=MICROSOFT, lowering=True)
def skip_layer_normalization(
    builder: Builder, *inputs: str, epsilon: float = EPSILON
) -> tuple[str, ...]:
    x, skip, scale, shift, bias = checked(
        builder, inputs, **_SUM, gamma=_VECTOR, beta=optional(REAL, 1), bias=optional(REAL, 1)
    )
    total = plus(builder, plus(builder, x, bias), skip)
    y = layer_norm(builder, total, scale, shift, epsilon)
    return y, *_statistics(builder, total, epsilon, centered=True), total


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT, lowering=True)
def skip_rms_normalization(
    builder: Builder, *inputs: str, epsilon: float = EPSILON
) -> tuple[str, ...]:
    x, skip, scale, bias = checked(builder, inputs, **_SUM, gamma=_VECTOR, bias=optional(REAL, 1))
    total = plus(builder, plus(builder, x, bias), skip)
    y = rms_norm(builder, total, scale, epsilon)
    return y, *_statistics(builder, total, epsilon, centered=False), total


def layer_norm(builder: Builder, x: str, scale: str, shift: str, epsilon: float) -> str:
    inputs = [x, scale, shift]
    return builder.emit("LayerNormalization", inputs, axis=-1, epsilon=epsilon, stash_type=1)


def rms_norm(builder: Builder, x: str, scale: str, epsilon: float) -> str:
    return builder.emit("RMSNormalization", [x, scale], axis=-1, epsilon=epsilon, stash_type=1)


def _statistics(builder: Builder, x: str, epsilon: float, centered: bool) -> tuple[str, ...]:
    """Only training reads them, so they have a node of their own, which is nearly always pruned."""
    return builder.emit_many("Statistics", [x], [FLOAT32] * 2, epsilon=epsilon, centered=centered)


@op("Statistics", domain=INTERNAL)
@with_facts(shape=lambda x: (*x.shape[:-1], 1), rows=lambda x: [x.beside(-1)])
def statistics(xp: Namespace, x: Array, *, epsilon: float, centered: bool) -> tuple[Array, ...]:
    """The mean along the last axis, and the inverse of the standard deviation."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    how = Normalization(epsilon, centered, keep_statistics=True)
    _, _, *found = xp.kernels.normalize.normalize(xp, rows, how)
    return tuple(y.astype(FLOAT32).reshape(*x.shape[:-1], 1) for y in found if y is not None)
