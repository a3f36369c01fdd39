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
from gpurt.ops.quantize import along, dequantize, quantize
from gpurt.ops.quantized_layers import BYTE, DOMAIN, FLOAT, check_inputs
from gpurt.ops.registry import Infer, op
from gpurt.ops.slicing import concat
from gpurt.ops.softmax import softmax
from gpurt.types import TensorType, Type

_TENSOR, _RESULT = [BYTE, FLOAT, BYTE], [FLOAT, BYTE]


def _broadcast_type(tensors: int) -> Infer:
    def infer(types: Sequence[Any], _: Mapping[str, Any]) -> list[Type]:
        check_inputs(
            types, _TENSOR * tensors + _RESULT, [*range(2, 3 * tensors, 3), 3 * tensors + 1]
        )
        ranks = [type_.rank for type_ in types[: 3 * tensors : 3]]
        return [TensorType(types[0].dtype, None if None in ranks else (None,) * max(ranks))]

    return infer


def _real(xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
    return dequantize(xp, x, scale.reshape(()), along(zero_point, (1,), 0))


def _coded(
    xp: Namespace, y: Array, like: Array, scale: Array, zero_point: Array | None = None
) -> Array:
    return quantize(xp, y, scale.reshape(()), along(zero_point, (1,), 0), like.dtype)


@op("QLinearAdd", domain=DOMAIN, infer=_broadcast_type(2))
def qlinear_add(xp: Namespace, *inputs: Array) -> Array:
    return _coded(xp, _real(xp, *inputs[:3]) + _real(xp, *inputs[3:6]), inputs[0], *inputs[6:])


@op("QLinearMul", domain=DOMAIN, infer=_broadcast_type(2))
def qlinear_mul(xp: Namespace, *inputs: Array) -> Array:
    return _coded(xp, _real(xp, *inputs[:3]) * _real(xp, *inputs[3:6]), inputs[0], *inputs[6:])


@op("QLinearSigmoid", domain=DOMAIN, infer=_broadcast_type(1))
def qlinear_sigmoid(xp: Namespace, *inputs: Array) -> Array:
    y = formula.evaluate(xp, formula.sigmoid, _real(xp, *inputs[:3]))
    return _coded(xp, y, inputs[0], *inputs[3:])


@op("QLinearLeakyRelu", domain=DOMAIN, infer=_broadcast_type(1))
def qlinear_leaky_relu(xp: Namespace, *inputs: Array, alpha: float = 0.01) -> Array:
    x = _real(xp, *inputs[:3])
    return _coded(xp, xp.where(x < 0, x * np.float32(alpha), x), inputs[0], *inputs[3:])


@op("QLinearSoftmax", domain=DOMAIN, infer=_broadcast_type(1))
def qlinear_softmax(xp: Namespace, *inputs: Array, axis: int = -1, opset: int = 13) -> Array:
    y = softmax(xp, _real(xp, *inputs[:3]), axis=axis, flatten=opset < 13)
    return _coded(xp, y, inputs[0], *inputs[3:])


def _concat_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, _RESULT + _TENSOR * max(len(types) // 3, 1), optional=[])
    rank = types[2].rank
    return [TensorType(types[1].dtype, None if rank is None else (None,) * rank)]


@op("QLinearConcat", domain=DOMAIN, infer=_concat_type)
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
    return [TensorType(zero_point.dtype if zero_point else FLOAT32, (None, None))]


@op("QGemm", domain=DOMAIN, infer=_gemm_type)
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
