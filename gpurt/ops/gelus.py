"""onnxruntime's forms of GELU, as the standard operators that the fusions know."""

from __future__ import annotations

from gpurt.ops.builder import Builder
from gpurt.ops.formals import MICROSOFT, REAL, checked, optional, required
from gpurt.ops.phrases import plus
from gpurt.ops.registry import op


@op("Gelu", domain=MICROSOFT, lowering=True)
def gelu(builder: Builder, *inputs: str) -> str:
    return builder.emit("Gelu", checked(builder, inputs, X=required(REAL)), approximate="none")


@op("BiasGelu", domain=MICROSOFT, lowering=True)
def bias_gelu(builder: Builder, *inputs: str) -> str:
    x, bias = checked(builder, inputs, A=required(REAL), B=required(REAL, 1))
    return builder.emit("Gelu", [plus(builder, x, bias)], approximate="none")


@op("FastGelu", domain=MICROSOFT, lowering=True)
def fast_gelu(builder: Builder, *inputs: str) -> str:
    x, bias = checked(builder, inputs, X=required(REAL), bias=optional(REAL, 1))
    return builder.emit("Gelu", [plus(builder, x, bias)], approximate="tanh")


@op("QuickGelu", domain=MICROSOFT, lowering=True)
def quick_gelu(builder: Builder, *inputs: str, alpha: float = 1.702) -> str:
    return builder.emit("Swish", checked(builder, inputs, X=required(REAL)), alpha=alpha)
