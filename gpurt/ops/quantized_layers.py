"""The pools and the LSTM that onnxruntime's quantiser writes, in the domain `com.microsoft`.

Each is the standard operator on dequantised values. ONNX has no schema for them, so their types
are checked here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.dtypes import FLOAT32, INT32
from gpurt.errors import InputError, ModelError
from gpurt.ops.facts import Operand, first_axis
from gpurt.ops.pooling import average_pool, global_average_pool, pooled_shape
from gpurt.ops.quantize import dynamic_quantize_linear, quantize
from gpurt.ops.recurrent import LSTM_KEYWORDS, layer_shapes, lstm
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape, TensorType, Type
from gpurt.windows import slide

DOMAIN = "com.microsoft"
FLOAT, BYTE = (FLOAT32,), (np.dtype(np.uint8), np.dtype(np.int8))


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


def _pool_type(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    check_inputs(types, [BYTE, FLOAT, BYTE, FLOAT, BYTE], optional=[2, 4])
    return [TensorType(types[0].dtype)]


def _pool_shape(x: Operand, *, channels_last: int, attributes: Any) -> Shape:
    if not channels_last:
        return pooled_shape(x.shape, attributes)
    batch, channels, *image = pooled_shape((x.shape[0], x.shape[-1], *x.shape[1:-1]), attributes)
    return batch, *image, channels


def _lstm_shapes(x: Operand, w: Any, r: Operand, *, attributes: Any) -> list[Shape]:
    return layer_shapes(x, w, r, attributes={"hidden_size": r.shape[1], **attributes})


def _lstm_types(types: Sequence[Any], attributes: Mapping[str, Any]) -> list[Type]:
    states = [FLOAT, (INT32,), FLOAT, FLOAT, FLOAT]
    check_inputs(types, [FLOAT, BYTE, BYTE, *states, *[FLOAT, BYTE] * 2], range(3, 8))
    return [TensorType(FLOAT32)] * 3


@op("QLinearAveragePool", domain=DOMAIN, forwards=[average_pool, slide])
@with_facts(types=_pool_type, shape=_pool_shape, rows=first_axis)
def qlinear_average_pool(
    xp: Namespace, *inputs: Any, channels_last: int = 0, **attributes: Any
) -> Array:
    return _pooled(xp, partial(average_pool, **attributes), channels_last, *inputs)


@op("QLinearGlobalAveragePool", domain=DOMAIN, types=_pool_type, shape=_pool_shape, rows=first_axis)
def qlinear_global_average_pool(xp: Namespace, *inputs: Any, channels_last: int = 0) -> Array:
    return _pooled(xp, global_average_pool, channels_last, *inputs)


def _pooled(
    xp: Namespace,
    pool: Callable[[Namespace, Array], Array],
    channels_last: int,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
) -> Array:
    x_zero_point, y_zero_point = (
        xp.zeros((), x.dtype) if zero is None else zero.reshape(())
        for zero in (x_zero_point, y_zero_point)
    )
    values = (x.astype(FLOAT32) - x_zero_point) * x_scale.reshape(())
    y = pool(xp, xp.moveaxis(values, -1, 1) if channels_last else values)
    y = quantize(xp, y, y_scale.reshape(()), y_zero_point, x.dtype)
    return xp.moveaxis(y, 1, -1) if channels_last else y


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
