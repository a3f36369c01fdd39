"""The arithmetic, activations and Gemm that onnxruntime's quantiser writes, in `com.microsoft`.

Each takes its tensors as (values, scale, zero point), and is the standard operator on what they
stand for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, formula
from gpurt.dtypes import FLOAT32, INT32
from gpurt.errors import InputError, ModelError
from gpurt.ops.facts import (
    Operand,
    Rows,
    all_beside_axis,
    any_axis,
    before_axis,
    beside_axis,
    broadcast_shape,
)
from gpurt.ops.matmul import gemm_rows, gemm_shape
from gpurt.ops.quantize import along, dequantize, quantize
from gpurt.ops.quantized_layers import BYTE, DOMAIN, FLOAT, check_inputs
from gpurt.ops.registry import op, with_facts
from gpurt.ops.slicing import concat, joined_shape
from gpurt.ops.softmax import softmax
from gpurt.types import TensorType, Type

_TENSOR, _RESULT = [BYTE, FLOAT, BYTE], [FLOAT, BYTE]


def _on_tensors(count: int) -> dict[str, Any]:
    """The facts of an elementwise operator on so many quantised tensors."""

    def types(inputs: Sequence[Any], _: Mapping[str, Any]) -> list[Type]:
        check_inputs(inputs, _TENSOR * count + _RESULT, [*range(2, 3 * count, 3), 3 * count + 1])
        return [TensorType(inputs[0].dtype)]

    return {
        "domain": DOMAIN,
        "types": types,
        "shape": lambda *inputs: broadcast_shape(*inputs[: 3 * count : 3]),
        "rows": lambda *inputs: any_axis(
            *(None if i % 3 else x for i, x in enumerate(inputs[: 3 * count]))
        ),
    }


def _softmax_rows(x: Operand, *, axis: int = -1, opset: int = 13) -> Rows:
    return (before_axis if opset < 13 else beside_axis)(x, axis=axis)


def _concat_rows(*inputs: Operand, axis: int) -> Rows:
    return [
        (),
        (),
        *(axes for own in all_beside_axis(*inputs[2::3], axis=axis) for axes in (own, (), ())),
    ]


def _real(xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
    return dequantize(xp, x, scale.reshape(()), along(zero_point, (1,), 0))


def _coded(
    xp: Namespace, y: Array, like: Array, scale: Array, zero_point: Array | None = None
) -> Array:
    return quantize(xp, y, scale.reshape(()), along(zero_point, (1,), 0), like.dtype)


@op("QLinearAdd", **_on_tensors(2))
def qlinear_add(xp: Namespace, *inputs: Array) -> Array:
    return _coded(xp, _real(xp, *inputs[:3]) + _real(xp, *inputs[3:6]), inputs[0], *inputs[6:])


@op("QLinearMul", **_on_tensors(2))
def qlinear_mul(xp: Namespace, *inputs: Array) -> Array:
    return _coded(xp, _real(xp, *inputs[:3]) * _real(xp, *inputs[3:6]), inputs[0], *inputs[6:])


@op("QLinearSigmoid", **_on_tensors(1))
def qlinear_sigmoid(xp: Namespace, *inputs: Array) -> Array:
    y = formula.evaluate(xp, formula.sigmoid, _real(xp, *inputs[:3]))
    return _coded(xp, y, inputs[0], *inputs[3:])


@op("QLinearLeakyRelu", **_on_tensors(1))
def qlinear_leaky_relu(xp: Namespace, *inputs: Array, alpha: float = 0.01) -> Array:
    x = _real(xp, *inputs[:3])
    return _coded(xp, xp.where(x < 0, x * np.float32(alpha), x), inputs[0], *inputs[3:])


@op("QLinearSoftmax", **_on_tensors(1) | {"rows": _softmax_rows})
def qlinear_softmax(xp: Namespace, *inputs: Array, axis: int = -1, opset: int = 13) -> Array:
    y = softmax(xp, _real(xp, *inputs[:3]), axis=axis, flatten=opset < 13)
    return _coded(xp, y, inputs[0], *inputs[3:])


def _concat_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, _RESULT + _TENSOR * max(len(types) // 3, 1), optional=[])
    return [TensorType(types[1].dtype)]


@op("QLinearConcat", domain=DOMAIN, types=_concat_type)
@with_facts(shape=lambda *inputs, axis: joined_shape(*inputs[2::3], axis=axis), rows=_concat_rows)
def qlinear_concat(
    xp: Namespace, scale: Array, zero_point: Array, *inputs: Array, axis: int
) -> Array:
    parts = [_real(xp, *inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return _coded(xp, concat(xp, *parts, axis=axis), zero_point, scale, zero_point)


def _gemm_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, [*_TENSOR * 2, (INT32,), *_RESULT], optional=[6, 7, 8])
    scale, zero_point = [*types[7:], None, None][:2]
    if (scale is None) != (zero_point is None):
        raise ModelError("its result needs both a scale and a zero point, or neither")
    return [TensorType(zero_point.dtype if zero_point else FLOAT32)]


@op("QGemm", domain=DOMAIN, types=_gemm_type)
@with_facts(
    shape=lambda *inputs, transA, transB: gemm_shape(
        inputs[0], inputs[3], transA=transA, transB=transB
    ),
    rows=lambda a, *rest, transA: gemm_rows(a, None, [*rest, None][5], transA=transA),
)
def qgemm(
    xp: Namespace, *inputs: Array, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Array:
    """The bias is in the units of the integer product. Without a scale, the result is float."""
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    bias, scale, zero_point = [*inputs[6:], None, None, None][:3]
    if a.ndim != 2 or b.ndim != 2:
        raise InputError("expected two matrices")
    a, b = a.T if transA else a, b.T if transB else b
    left = a.astype(np.int16) - a_zero.reshape(())
    right = b.astype(np.int16) - along(b_zero, b.shape, 1)
    sums = xp.kernels.gemm.matmul(xp, left, right, INT32)
    sums = sums if bias is None else sums + xp.broadcast_to(bias, sums.shape)
    y = sums.astype(FLOAT32) * (
        a_scale.reshape(()) * along(b_scale, b.shape, 1) * np.float32(alpha)
    )
    return (
        y if scale is None or zero_point is None else _coded(xp, y, zero_point, scale, zero_point)
    )
