"""Convolution in any number of dimensions: plain, fused, transposed and causal, and Col2Im."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.epilogue import LINEAR, Activation, Epilogue, finish
from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.graph import INTERNAL
from gpurt.ops.axes import check_choice, check_shape
from gpurt.ops.facts import Operand, Rows, any_axis, batched, broadcast_shapes, first_axis
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape
from gpurt.windows import Ints, Window, slide, slide_transposed


def conv_shape(x: Operand, w: Operand, *, attributes: Any) -> Shape:
    batch, _, *image = x.shape_or(w.rank)
    return batch, w.shape[0], *slide(image, w.shape[2:], **attributes).output


def _fused_shape(x: Operand, w: Operand, _: Any, residual: Any, *, attributes: Any) -> Shape:
    shape = conv_shape(x, w, attributes=attributes)
    return broadcast_shapes(shape, residual.shape) if residual else shape


def _fused_rows(x: Operand, w: Any, bias: Any, residual: Operand | None) -> Rows:
    return [[0], (), (), *any_axis(residual)]


def _transposed_shape(x: Operand, w: Operand, *, group: int, attributes: Any) -> Shape:
    batch, _, *image = x.shape_or(w.rank)
    return batch, w.shape[1] * group, *slide_transposed(image, w.shape[2:], attributes).image


def _image_shape(x: Operand, image: Operand, block: Operand) -> Shape:
    return x.shape[0], x.shape[1] // math.prod(block.values), *image.values


def _causal_shapes(x: Operand, w: Operand, *, dilation: int = 1) -> list[Shape]:
    return [x.shape, (*x.shape[:2], (w.shape[2] - 1) * dilation)]


def _weights_order(x: Any, w: Array | None, *_: Any, group: int = 1, **__: Any) -> dict[int, Ints]:
    """A GPU reads neighbouring channels together, or neighbouring filters if each has but one."""
    if w is None or w.ndim < 3:
        return {}
    taps = range(2, w.ndim)
    return {1: (1, *taps, 0) if _is_depthwise(w, group) else (0, *taps, 1)}


@op("Conv", fresh=True, taped=True, shape=conv_shape, rows=first_axis)
@op("FusedConv", domain=INTERNAL, fresh=True, taped=True, shape=_fused_shape, rows=_fused_rows)
@with_facts(orders=_weights_order)
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints | None = None,
    activation: Activation = LINEAR,
    **sliding: Any,
) -> Array:
    """Only the fused form has a residual, which broadcasts as in Add, and an activation."""
    check_filters(x, w, bias, group, kernel_shape)
    window = slide(x.shape[2:], w.shape[2:], **sliding)
    shape, dtype = (len(x), len(w), *window.output), x.dtype
    x, w, bias, residual = _in_working_dtype(xp, x, w, bias, residual)
    if residual is None or residual.shape == shape:
        y = _convolve(xp, x, w, group, window, Epilogue(bias, residual, activation))
    else:
        y = finish(xp, _convolve(xp, x, w, group, window, Epilogue(bias)), residual, activation)
    return y.astype(dtype, copy=False)


def _convolve(
    xp: Namespace, x: Array, w: Array, group: int, window: Window, epilogue: Epilogue
) -> Array:
    if not (x.size and w.size):
        bias, residual, activation = epilogue
        y = _filled_with(xp, bias, (len(x), len(w), *window.output), x.dtype)
        return finish(xp, y, residual, activation)
    kernels = xp.kernels.convolution
    if _is_depthwise(w, group):
        return kernels.depthwise(xp, x, w.reshape(group, -1, window.taps), window, epilogue)
    return kernels.dense(xp, x, w.reshape(group, -1, w.shape[1], window.taps), window, epilogue)


def _is_depthwise(w: Array, group: int) -> bool:
    return group > 1 and w.shape[1] == 1


@op("ConvTranspose", fresh=True, shape=_transposed_shape, rows=first_axis)
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints | None = None,
    **sliding: Any,
) -> Array:
    check_filters(x, w, bias, group, kernel_shape, transposed=True)
    window = slide_transposed(x.shape[2:], w.shape[2:], sliding)
    images, filters, dtype = len(x), w.shape[1], x.dtype
    x, w, bias = _in_working_dtype(xp, x, w, bias)
    y = _filled_with(xp, bias, (images, group * filters, *window.image), x.dtype)
    if x.size and y.size:
        x = x.reshape(images, group, -1, window.positions)
        w = w.reshape(group, -1, filters * window.taps).swapaxes(1, 2)
        planes = y.reshape(images, group, filters, window.pixels)
        plane_bytes = window.taps * window.positions * x.itemsize
        limit = xp.kernels.convolution.WORKSPACE_BYTES // plane_bytes
        for n, g, f in blocks(planes.shape[:3], limit):
            taps = slice(f.start * window.taps, f.stop * window.taps)
            columns = xp.kernels.gemm.matmul(xp, w[g, taps], x[n, g])
            block = planes[n, g, f].reshape(-1, window.pixels)
            xp.kernels.convolution.fold(xp, columns, window, block)
    return y.astype(dtype, copy=False)


@op("Col2Im", since=18, host=[1, 2], widen_half=True, shape=_image_shape, rows=first_axis)
def col2im(
    xp: Namespace, x: Array, image_shape: np.ndarray, block_shape: np.ndarray, **sliding: Any
) -> Array:
    if x.dtype.kind not in "biuf":
        raise UnsupportedError("only real numbers and booleans can be summed into an image")
    if image_shape.ndim != 1 or block_shape.ndim != 1 or (image_shape < 0).any():
        raise InputError("image_shape and block_shape must each list lengths")
    window = slide(image_shape.tolist(), block_shape.tolist(), **sliding)
    if x.ndim != 3 or x.shape[1] % window.taps or x.shape[2] != window.positions:
        expected = f"[N, C * {window.taps}, {window.positions}]"
        raise InputError(f"the input has shape {list(x.shape)}, expected {expected}")
    y = xp.zeros((len(x), x.shape[1] // window.taps, *window.image), x.dtype)
    if x.size and y.size:
        xp.kernels.convolution.fold(xp, x, window, y.reshape(-1, window.pixels))
    return y


@op("CausalConvWithState", since=27, widen_half=True)
@with_facts(shape=_causal_shapes, rows=lambda x, w, bias, past: batched(x, None, None, past))
def causal_conv_with_state(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    if dilation < 1:
        raise ModelError(f"dilation is {dilation}, expected at least 1")
    if x.ndim != 3 or w.ndim != 3 or w.shape[:2] != (x.shape[1], 1) or not w.shape[2]:
        raise InputError("expected an input of shape [B, C, L] and a weight of shape [C, 1, K]")
    state = (*x.shape[:2], (w.shape[2] - 1) * dilation)
    check_shape("past_state", past, state)
    past = xp.zeros(state, x.dtype) if past is None else past
    history = xp.kernels.copy.concatenate(xp, [past, x], 2)
    y = conv(xp, history, w, bias, group=len(w), dilations=(dilation,)) if x.size else x
    return y if activation == "none" else y / (1 + xp.exp(-y)), history[:, :, x.shape[2] :]


def check_filters(
    x: Array,
    w: Array,
    bias: Array | None,
    group: int,
    kernel_shape: Ints | None,
    transposed: bool = False,
) -> None:
    """Refuse weights and a bias that do not fit the input or the attributes."""
    if group < 1:
        raise ModelError(f"group is {group}, expected at least 1")
    shapes = f"the input has shape {list(x.shape)} and the weights {list(w.shape)}"
    if x.ndim < 3 or w.ndim != x.ndim:
        raise InputError(f"{shapes}, expected the same rank, of at least 3")
    channels, filters = len(w), w.shape[1] * group
    if not transposed:
        channels, filters = filters, channels
    if len(w) % group:
        raise InputError(f"{shapes}, whose first axis does not divide into {group} groups")
    if x.shape[1] != channels:
        raise InputError(f"{shapes}, expected {channels} input channels")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InputError(f"{shapes}, but kernel_shape is {list(kernel_shape)}")
    check_shape("the bias", bias, (filters,))


def per_channel(values: Array, rank: int) -> Array:
    """A vector shaped to broadcast along the second of `rank` axes."""
    return values.reshape(values.size, *[1] * (rank - 2))


def blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut a shape into contiguous blocks of at most `limit` elements, or of one."""
    steps = [max(1, limit // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    cuts = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
    ]
    return itertools.product(*cuts)


def _in_working_dtype(xp: Namespace, *arrays: Array | None) -> list[Any]:
    working_dtype = xp.kernels.convolution.working_dtype
    return [x if x is None else x.astype(working_dtype(x.dtype), copy=False) for x in arrays]


def _filled_with(xp: Namespace, bias: Array | None, shape: Ints, dtype: np.dtype) -> Array:
    if bias is None:
        return xp.zeros(shape, dtype)
    y = xp.empty(shape, dtype)
    y[...] = per_channel(bias, len(shape))
    return y
