"""ONNX's experimental operators, which it has since dropped or changed. Old files have them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL
from gpurt.ops.builder import Builder
from gpurt.ops.facts import Operand
from gpurt.ops.formals import INDEX, REAL, checked, optional, required
from gpurt.ops.phrases import integers
from gpurt.ops.registry import op
from gpurt.types import Shape, TensorType
from gpurt.windows import Ints


def _like(builder: Builder, x: str, values: float | Sequence[float]) -> str:
    with np.errstate(over="ignore"):
        return builder.graph.add_constant("parameter", np.array(values, builder.tensor(x).dtype))


def times(builder: Builder, x: str, factor: float) -> str:
    return x if factor == 1 else builder.emit("Mul", [x, _like(builder, x, factor)])


@op("Scale", lowering=True)
def scale_(builder: Builder, *inputs: str, scale: float = 1.0) -> str:
    (x,) = checked(builder, inputs, input=required(REAL))
    return times(builder, x, scale)


@op("Affine", lowering=True)
def affine(builder: Builder, *inputs: str, alpha: float = 1.0, beta: float = 0.0) -> str:
    (x,) = checked(builder, inputs, X=required(REAL))
    return builder.emit("Add", [times(builder, x, alpha), _like(builder, x, beta)])


@op("ScaledTanh", lowering=True)
def scaled_tanh(builder: Builder, *inputs: str, alpha: float, beta: float) -> str:
    (x,) = checked(builder, inputs, input=required(REAL))
    return times(builder, builder.emit("Tanh", [times(builder, x, beta)]), alpha)


@op("ParametricSoftplus", lowering=True)
def parametric_softplus(builder: Builder, *inputs: str, alpha: float, beta: float) -> str:
    (x,) = checked(builder, inputs, X=required(REAL))
    return times(builder, builder.emit("Softplus", [times(builder, x, beta)]), alpha)


@op("ThresholdedRelu", lowering=True)
def thresholded_relu(builder: Builder, *inputs: str, alpha: float = 1.0) -> str:
    return builder.emit("ThresholdedRelu", checked(builder, inputs, X=required(REAL)), alpha=alpha)


@op("MeanVarianceNormalization", lowering=True)
def mean_variance_normalization(
    builder: Builder, *inputs: str, across_channels: int = 0, normalize_variance: int = 1
) -> str:
    (x,) = checked(builder, inputs, input=required(REAL, 4))
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return builder.emit("MeanVarianceNormalization", [x], axes=axes)
    operands = [x, integers(builder, *axes)]
    mean = builder.emit("ReduceMean", operands, keepdims=1, noop_with_empty_axes=0)
    return builder.emit("Sub", [x, mean])


@op("DynamicSlice", lowering=True)
def dynamic_slice(builder: Builder, *inputs: str) -> str:
    bound = required(INDEX, 1)
    bounds = checked(builder, inputs[1:], starts=bound, ends=bound, axes=optional(INDEX, 1))
    if not isinstance(builder.graph.types.get(inputs[0]), TensorType):
        raise ModelError("its input data must be a tensor")
    return builder.emit("Slice", [inputs[0], *bounds])


@op("ImageScaler", lowering=True)
def image_scaler(
    builder: Builder, *inputs: str, scale: float = 1.0, bias: Sequence[float] = ()
) -> str:
    """It is a batch norm of mean 0 and variance 1, which checks that each channel has a bias."""
    (x,) = checked(builder, inputs, input=required(REAL))
    if not bias:
        return times(builder, x, scale)
    rows = [scale] * len(bias), bias, [0.0] * len(bias), [1.0] * len(bias)
    operands = [x, *(_like(builder, x, row) for row in rows)]
    return builder.emit("BatchNormalization", operands, epsilon=0.0, momentum=0.9, training_mode=0)


@op("Crop", lowering=True)
def crop(builder: Builder, *inputs: str, border: Ints, scale: Ints = ()) -> str:
    """`border` is left, top, right, bottom. A `scale` of height and width overrides the ends."""
    (x,) = checked(builder, inputs, input=required(REAL, 4))
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        found = f"border is {list(border)} and scale {list(scale)}"
        raise ModelError(f"{found}, expected four lengths, and two or none")
    return builder.emit("CropImage", [x], border=border, size=scale)


def _cropped_shape(x: Operand, *, border: Ints, size: Ints) -> Shape:
    (batch, channels, height, width), (left, top, right, bottom) = x.shape, border
    return batch, channels, *(size or (height - top - bottom, width - left - right))


@op("CropImage", domain=INTERNAL, moves=[0], views=True, shape=_cropped_shape, rows=lambda x: [[0]])
def crop_image(xp: Namespace, x: Array, *, border: Ints, size: Ints) -> Array:
    """Unlike Slice, it refuses an image that is too small."""
    if x.ndim != 4:
        raise InputError(f"the input has shape {list(x.shape)}, expected [N, C, H, W]")
    left, top, right, bottom = border
    height, width = size or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    y = x[:, :, top : top + height, left : left + width]
    if y.shape[2:] != (height, width):
        raise InputError(f"an image of {list(x.shape[2:])} is too small for its border and scale")
    return y
