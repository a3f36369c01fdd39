"""The quantised operators of `com.microsoft` that are just a few of the standard ones."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from gpurt.dtypes import BOOL, FLOAT16, FLOAT32, INT32
from gpurt.errors import ModelError
from gpurt.graph import Node
from gpurt.ops.builder import Builder
from gpurt.ops.formals import BYTE, MICROSOFT, REAL, checked, optional, required
from gpurt.ops.phrases import cast, integers, plus
from gpurt.ops.registry import op

UINT8 = np.dtype(np.uint8)
_CODES = (*BYTE, *map(np.dtype, (np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4)))
_FLOAT, _BYTE = required([FLOAT32]), required(BYTE)


@op("QuantizeLinear", domain=MICROSOFT, lowering=True)
def quantize_linear(builder: Builder, *inputs: str, axis: int = 1) -> str:
    scale, zero_point = required(REAL, 0, 1), optional(_CODES, 0, 1)
    operands = checked(builder, inputs, x=required(REAL), y_scale=scale, y_zero_point=zero_point)
    dtype = builder.tensor(operands[2]).dtype if operands[2] else UINT8
    return _standard(builder, "QuantizeLinear", operands, dtype, axis)


@op("DequantizeLinear", domain=MICROSOFT, lowering=True)
def dequantize_linear(builder: Builder, *inputs: str, axis: int = 1) -> str:
    codes, scale = (*_CODES, INT32), required((FLOAT32, FLOAT16), 0, 1)
    operands = checked(
        builder, inputs, x=required(codes), x_scale=scale, x_zero_point=optional(codes, 0, 1)
    )
    _check_one_type(builder, x=operands[0], x_zero_point=operands[2])
    return _standard(builder, "DequantizeLinear", operands, builder.tensor(operands[1]).dtype, axis)


def _standard(
    builder: Builder, op_type: str, inputs: Sequence[str], dtype: np.dtype, axis: int = 1
) -> str:
    """Opset 21 is the last in which a float16 scale divides in float32, as it does here."""
    node = Node(op_type, (), (), {"axis": axis, "block_size": 0}, "", 21)
    return builder.like(node, list(filter(None, inputs)), [dtype])[0]


def _check_one_type(builder: Builder, **values: str) -> None:
    found = {name: builder.tensor(value).dtype.name for name, value in values.items() if value}
    if len(set(found.values())) > 1:
        listed = ", ".join(f"{name} is {dtype}" for name, dtype in found.items())
        raise ModelError(f"{listed}, expected one type")


@op("QLinearWhere", domain=MICROSOFT, lowering=True)
def qlinear_where(builder: Builder, *inputs: str) -> str:
    formals = {"condition": required([BOOL]), "X": _BYTE, "x_scale": _FLOAT, "x_zero_point": _BYTE}
    formals |= {"Y": _BYTE, "y_scale": _FLOAT, "y_zero_point": _BYTE}
    formals |= {"z_scale": _FLOAT, "z_zero_point": _BYTE}
    given = dict(zip(formals, checked(builder, inputs, **formals), strict=True))
    _check_one_type(builder, **{name: given[name] for name in formals if formals[name] is _BYTE})

    def parameters(side: str) -> list[str]:
        names = f"{side}_scale", f"{side}_zero_point"
        return [builder.emit("Reshape", [given[name], integers(builder)]) for name in names]

    x = _standard(builder, "DequantizeLinear", [given["X"], *parameters("x")], FLOAT32)
    y = _standard(builder, "DequantizeLinear", [given["Y"], *parameters("y")], FLOAT32)
    z = builder.emit("Where", [given["condition"], x, y], FLOAT32)
    dtype = builder.tensor(given["X"]).dtype
    return _standard(builder, "QuantizeLinear", [z, *parameters("z")], dtype)


@op("DynamicQuantizeMatMul", domain=MICROSOFT, lowering=True)
def dynamic_quantize_matmul(builder: Builder, *inputs: str) -> str:
    optionals = {"b_zero_point": optional(BYTE), "bias": optional([FLOAT32])}
    a, b, b_scale, b_zero, bias = checked(
        builder, inputs, A=_FLOAT, B=_BYTE, b_scale=_FLOAT, **optionals
    )
    a, a_scale, a_zero = builder.emit_many("DynamicQuantizeLinear", [a], [UINT8, FLOAT32, UINT8])
    return matmul_integer_to_float(builder, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@op("MatMulIntegerToFloat", domain=MICROSOFT, lowering=True)
def matmul_integer_to_float(builder: Builder, *inputs: str) -> str:
    formals = {"A": _BYTE, "B": _BYTE, "a_scale": required(REAL), "b_scale": required(REAL)}
    formals |= {"a_zero_point": optional(BYTE), "b_zero_point": optional(BYTE)}
    a, b, *scales, a_zero, b_zero, bias = checked(builder, inputs, **formals, bias=optional(REAL))
    _check_one_type(builder, A=a, a_zero_point=a_zero)
    _check_one_type(builder, B=b, b_zero_point=b_zero)
    sums = cast(builder, builder.emit("MatMulInteger", [a, b, a_zero, b_zero], INT32), FLOAT32)
    dtype = builder.tensor(scales[0]).dtype
    if dtype == FLOAT32:
        return plus(builder, builder.emit("Mul", [sums, builder.emit("Mul", scales)]), bias)
    # Float16 holds neither the sums nor the product of two small scales.
    scale = builder.emit("Mul", [cast(builder, scale, FLOAT32) for scale in scales])
    return plus(builder, cast(builder, builder.emit("Mul", [sums, scale]), dtype), bias)
