"""The products and convolutions that onnxruntime's optimiser fuses, taken apart again.

Our own passes then fuse the parts, just as they do in the file that the optimiser started from.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpurt.dtypes import FLOAT16
from gpurt.errors import ModelError, UnsupportedError
from gpurt.graph import Node
from gpurt.ops.builder import Builder
from gpurt.ops.experimental import parametric_softplus, scaled_tanh, times
from gpurt.ops.formals import MICROSOFT, REAL, checked, optional, required
from gpurt.ops.phrases import plus
from gpurt.ops.registry import op
from gpurt.windows import Ints

# Each activation's parameters, in the order in which FusedConv lists them.
_ACTIVATIONS = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}


@op("FusedMatMul", domain=MICROSOFT, lowering=True)
@op("TransposeMatMul", domain=MICROSOFT, lowering=True)  # its earlier name
def fused_matmul(
    builder: Builder,
    *inputs: str,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> str:
    a, b = checked(builder, inputs, A=required(REAL), B=required(REAL))
    a, b = _arranged(builder, a, transA, transBatchA), _arranged(builder, b, transB, transBatchB)
    if builder.tensor(a).dtype == FLOAT16 and abs(alpha) < 1:  # or the product might overflow
        return builder.emit("MatMul", [times(builder, a, alpha), b])
    return times(builder, builder.emit("MatMul", [a, b]), alpha)


def _arranged(builder: Builder, x: str, transposed: int, rows_first: int) -> str:
    """A view of [..., rows, columns]. The rows may come before the batch axes, and be swapped."""
    rank = builder.tensor(x).rank
    if rows_first and rank is not None and rank < 3:
        raise ModelError(f"an input whose batch is transposed has rank {rank}, expected 3 or more")
    if not (transposed or rows_first) or rank in (0, 1):
        return x
    if rank is None:
        equation = f"{'i...j' if rows_first else '...ij'}->{'...ji' if transposed else '...ij'}"
        return builder.emit("Einsum", [x], equation=equation)
    *batch, rows, columns = (*range(1, rank - 1), 0, rank - 1) if rows_first else range(rank)
    matrix = (columns, rows) if transposed else (rows, columns)
    return builder.emit("Transpose", [x], perm=(*batch, *matrix))


@op("FusedGemm", domain=MICROSOFT, lowering=True)
def fused_gemm(
    builder: Builder,
    *inputs: str,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> str:
    operands = checked(builder, inputs, A=required(REAL, 2), B=required(REAL, 2), C=optional(REAL))
    settings = {"alpha": alpha, "beta": beta, "transA": transA, "transB": transB}
    (y,) = builder.like(Node("Gemm", (), (), settings, "", 13), operands, [None])
    given = _given(alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)
    if missing := [name for name in _parameters_of(activation) if name not in given]:
        raise ModelError(f"{activation} needs the attribute activation_{missing[0]}")
    return _activated(builder, y, activation, given)


@op("FusedConv", domain=MICROSOFT, lowering=True)
def fused_conv(
    builder: Builder,
    *inputs: str,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> str:
    """The residual `Z` is added before the activation."""
    *operands, residual = checked(
        builder, inputs, X=required(REAL), W=required(REAL), B=optional(REAL, 1), Z=optional(REAL)
    )
    window = _given(dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    y = builder.emit("Conv", operands, auto_pad=auto_pad, group=group, **window)
    names, count = _parameters_of(activation), len(activation_params)
    if names and count != len(names):
        raise ModelError(f"it has {count} activation_params, but {activation} takes {len(names)}")
    given = dict(zip(names, activation_params, strict=False))
    return _activated(builder, plus(builder, y, residual), activation, given)


def _given(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _parameters_of(activation: str) -> Sequence[str]:
    if activation and activation not in _ACTIVATIONS:
        raise UnsupportedError(f"its activation {activation!r} is not supported")
    return _ACTIVATIONS.get(activation, ())


def _activated(builder: Builder, x: str, activation: str, given: Mapping[str, float]) -> str:
    parameters = {name: given[name] for name in _parameters_of(activation)}
    match activation:
        case "":
            return x
        case "Clip":  # the version whose bounds are attributes
            return builder.like(Node("Clip", (), (), parameters, "", 6), [x], [None])[0]
        case "ParametricSoftplus":
            return parametric_softplus(builder, x, **parameters)
        case "ScaledTanh":
            return scaled_tanh(builder, x, **parameters)
    return builder.emit(activation, [x], **parameters)
