"""The operators that onnxruntime's quantiser writes, in the domain `com.microsoft`.

Each takes its tensors as (values, scale, zero point), and is the standard operator on what they
stand for. ONNX has no schema for them, so their types are checked here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, formula
from gpurt.devices.formula import Term
from gpurt.dtypes import FLOAT32, INT32
from gpurt.errors import InputError, ModelError
from gpurt.ops import facts
from gpurt.ops.activations import leaky_relu
from gpurt.ops.facts import Operand, Rows, any_axis, first_axis, same_shape
from gpurt.ops.matmul import gemm_rows, gemm_shape
from gpurt.ops.normalization import softmax
from gpurt.ops.pooling import average_pool, global_average_pool, pooled_shape
from gpurt.ops.quantize import along, dequantize, dynamic_quantize_linear, quantize, recode
from gpurt.ops.recurrent import LSTM_KEYWORDS, layer_shapes, lstm
from gpurt.ops.registry import op, with_facts
from gpurt.ops.slicing import concat, joined_shape
from gpurt.types import Shape, TensorType, Type
from gpurt.windows import slide

DOMAIN = "com.microsoft"
FLOAT, BYTE = (FLOAT32,), (np.dtype(np.uint8), np.dtype(np.int8))
_TENSOR, _RESULT = [BYTE, FLOAT, BYTE], [FLOAT, BYTE]


def check_inputs(
    types: Sequence[Type | None], expected: Sequence[tuple[np.dtype, ...]], optional: Sequence[int]
) -> None:
    if len(types) > len(expected):
        raise ModelError(f"it has {len(types)} inputs, expected at most {len(expected)}")
    for i, allowed in enumerate(expected):
        type_ = types[i] if i < len(types) else None
        fits = isinstance(type_, TensorType) and type_.dtype in allowed
        if not fits and not (type_ is None and i in optional):
            names = " or ".join(dtype.name for dtype in allowed)
            raise ModelError(f"input {i} is {type_ or 'omitted'}, expected a tensor of {names}")


def like_first(count: int, types: Sequence[Any], _: Mapping[str, Any]) -> list[Type]:
    """The result's type, given `count` quantised tensors and then its scale and zero point."""
    check_inputs(types, _TENSOR * count + _RESULT, [*range(2, 3 * count, 3), 3 * count + 1])
    return [TensorType(types[0].dtype)]


_UNARY = {"domain": DOMAIN, "types": partial(like_first, 1), "shape": same_shape, "taped": True}


def _softmax_rows(x: Operand, *, axis: int = -1, opset: int = 13) -> Rows:
    return (facts.before_axis if opset < 13 else facts.beside_axis)(x, axis=axis)


def _concat_rows(*inputs: Operand, axis: int) -> Rows:
    parts = facts.all_beside_axis(*inputs[2::3], axis=axis)
    return [(), (), *(axes for own in parts for axes in (own, (), ()))]


def _real(xp: Namespace, x: Array, scale: Array, zero_point: Array | None) -> Array:
    return dequantize(xp, x, scale.reshape(()), along(zero_point, (1,), 0))


def _coded(
    xp: Namespace, y: Array, like: Array, scale: Array, zero_point: Array | None = None
) -> Array:
    return quantize(xp, y, scale.reshape(()), along(zero_point, (1,), 0), like.dtype)


@op("QLinearSigmoid", rows=lambda x: any_axis(x), **_UNARY)
def qlinear_sigmoid(xp: Namespace, *inputs: Array) -> Array:
    return recode(xp, formula.sigmoid, inputs[0], *(*inputs, None)[1:5])


@op("QLinearLeakyRelu", rows=lambda x: any_axis(x), **_UNARY)
def qlinear_leaky_relu(xp: Namespace, *inputs: Array, alpha: float = 0.01) -> Array:
    return recode(xp, leaky_relu, inputs[0], *(*inputs, None)[1:5], alpha=alpha)


@op("QLinearSoftmax", rows=_softmax_rows, **_UNARY)
def qlinear_softmax(xp: Namespace, *inputs: Array, axis: int = -1, opset: int = 13) -> Array:
    y = softmax(xp, _real(xp, *inputs[:3]), axis=axis, flatten=opset < 13)
    return _coded(xp, y, inputs[0], formula.evaluate(xp, _whole_steps, inputs[3]), *inputs[4:])


def _whole_steps(scale: Term) -> Term:
    """onnxruntime rounds the number of steps from 0 to 1 down: to 254, for the float32 of 1/255."""
    return 1 / formula.call("floor", 1 / scale)


def _concat_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, _RESULT + _TENSOR * max(len(types) // 3, 1), optional=[])
    return [TensorType(types[1].dtype)]


@op("QLinearConcat", domain=DOMAIN, types=_concat_type, taped=True)
@with_facts(shape=lambda *inputs, axis: joined_shape(*inputs[2::3], axis=axis), rows=_concat_rows)
def qlinear_concat(
    xp: Namespace, scale: Array, zero_point: Array, *inputs: Array, axis: int
) -> Array:
    tensors = (inputs[i : i + 3] for i in range(0, len(inputs), 3))
    parts = [recode(xp, None, *tensor, scale, zero_point) for tensor in tensors]
    return concat(xp, *parts, axis=axis)


def _gemm_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, [*_TENSOR * 2, (INT32,), *_RESULT], optional=[6, 7, 8])
    scale, zero_point = [*types[7:], None, None][:2]
    if (scale is None) != (zero_point is None):
        raise ModelError("its result needs both a scale and a zero point, or neither")
    return [TensorType(zero_point.dtype if zero_point else FLOAT32)]


def _gemm_shape(a: Operand, *rest: Operand, transA: int, transB: int) -> Shape:
    return gemm_shape(a, rest[2], transA=transA, transB=transB)


@op("QGemm", domain=DOMAIN, types=_gemm_type, shape=_gemm_shape)
@with_facts(rows=lambda a, *rest, transA: gemm_rows(a, None, [*rest, None][5], transA=transA))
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
    factor = a_scale.reshape(()) * along(b_scale, b.shape, 1) * np.float32(alpha)
    y = sums.astype(FLOAT32) * factor
    if scale is None or zero_point is None:
        return y
    return _coded(xp, y, zero_point, scale, zero_point)


def _pool_shape(x: Operand, *, channels_last: int, attributes: Any) -> Shape:
    if not channels_last:
        return pooled_shape(x.shape, attributes)
    batch, channels, *image = pooled_shape((x.shape[0], x.shape[-1], *x.shape[1:-1]), attributes)
    return batch, *image, channels


_POOL = _UNARY | {"shape": _pool_shape, "rows": first_axis}


@op("QLinearAveragePool", forwards=[average_pool, slide], **_POOL)
def qlinear_average_pool(
    xp: Namespace, *inputs: Array, channels_last: int = 0, **attributes: Any
) -> Array:
    return _pooled(xp, partial(average_pool, **attributes), channels_last, *inputs)


@op("QLinearGlobalAveragePool", **_POOL)
def qlinear_global_average_pool(xp: Namespace, *inputs: Array, channels_last: int = 0) -> Array:
    return _pooled(xp, global_average_pool, channels_last, *inputs)


def _pooled(xp: Namespace, pool: Callable[..., Array], channels_last: int, *inputs: Array) -> Array:
    x = _real(xp, *inputs[:3])
    y = _coded(xp, pool(xp, xp.moveaxis(x, -1, 1) if channels_last else x), inputs[0], *inputs[3:])
    return xp.moveaxis(y, 1, -1) if channels_last else y


def _lstm_shapes(x: Operand, w: Any, r: Operand, *, attributes: Any) -> list[Shape]:
    return layer_shapes(x, w, r, attributes={"hidden_size": r.shape[1], **attributes})


def _lstm_types(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    states = [FLOAT, (INT32,), FLOAT, FLOAT, FLOAT]
    check_inputs(types, [FLOAT, BYTE, BYTE, *states, *[FLOAT, BYTE] * 2], range(3, 8))
    return [TensorType(FLOAT32)] * 3


@op("DynamicQuantizeLSTM", domain=DOMAIN, forwards=LSTM_KEYWORDS)
@with_facts(types=_lstm_types, shape=_lstm_shapes)
def dynamic_quantize_lstm(
    xp: Namespace, x: Array, w: Array, r: Array, *others: Array, **attributes: Any
) -> tuple[Array, ...]:
    """The input is rounded to eight bits over its own range, and so is each step's state."""

    def rounded(values: Array) -> Array:
        codes, scale, zero_point = dynamic_quantize_linear(xp, values)
        return (codes.astype(FLOAT32) - zero_point) * scale

    *states, w_scale, w_zero_point, r_scale, r_zero_point = others
    w, r = _weights(w, w_scale, w_zero_point), _weights(r, r_scale, r_zero_point)
    return lstm(xp, rounded(x), w, r, *states, rounded=rounded, **attributes)


def _weights(codes: Array, scale: Array, zero_point: Array) -> Array:
    """[direction, input, gate] in eight bits, as the floats [direction, gate, input] of LSTM."""
    shapes = codes.shape[:1], codes.shape[::2]
    if codes.ndim != 3 or scale.shape not in shapes or zero_point.shape not in shapes:
        raise InputError("expected weights [D, I, G], with scales and zero points [D] or [D, G]")
    scale, zero_point = (x.reshape(len(codes), 1, -1) for x in (scale, zero_point))
    return ((codes.astype(FLOAT32) - zero_point) * scale).swapaxes(1, 2)
