"""Convolution and pooling. Images are NHWC and filters OHWI, where ONNX has NCHW and OIHW."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value

_PADDINGS = {0: "SAME_UPPER", 1: "VALID"}
_SAME = 0


def _window(op: Operator, x: Value) -> dict[str, Any]:
    """The attributes that move a window over the image `x`."""
    options = op.options
    rules.require_real(input=x)
    rules.require_rank(4, input=x)
    rules.require(options.padding in _PADDINGS, "padding must be SAME or VALID")
    rules.require_at_least(1, stride_h=options.strideH, stride_w=options.strideW)
    return {"auto_pad": _PADDINGS[options.padding], "strides": [options.strideH, options.strideW]}


def _require_filter(x: Value, w: Value, bias: Value | None, outputs: int) -> None:
    """`outputs` is the filter's axis of output channels."""
    rules.require_real(input=x, filter=w, bias=bias)
    rules.require_rank(4, filter=w)
    rules.require(0 not in w.shape, "filter must not be empty")
    rules.require_shape((w.shape[outputs],), bias=bias)


def _dilated_window(op: Operator, x: Value) -> dict[str, Any]:
    window, dilations = _window(op, x), [op.options.dilationHFactor, op.options.dilationWFactor]
    rules.require_at_least(1, dilation=min(dilations))
    return window | {"dilations": dilations}


def _channels(op: Operator, x: Value) -> int | None:
    """After a reshape to a computed shape, only the file knows."""
    declared = op.inputs[0].shape if op.inputs[0] else ()
    return x.shape[3] or (declared[3] if len(declared) == 4 else None)


@builds("CONV_2D", "input filter bias?", fused=True)
def _conv(g: Emitter, op: Operator, x: Value, w: Value, bias: Value | None) -> Value:
    window = _dilated_window(op, x)
    _require_filter(x, w, bias, outputs=0)
    channels, each = _channels(op, x), w.shape[3]
    groups, rest = divmod(channels, each) if channels and each else (1, 0)
    rules.require(not rest, f"input has {channels} channels, not a multiple of the filter's {each}")
    shared = (w.shape[0] or 0) % groups == 0
    rules.require(shared, f"{w.shape[0]} filters cannot be shared among {groups} groups")
    y = g.op("Conv", x.channels_first(), w.channels_first(), bias, group=groups, **window)
    return y.channels_last()


@builds("DEPTHWISE_CONV_2D", "input filter bias?", fused=True)
def _depthwise(g: Emitter, op: Operator, x: Value, w: Value, bias: Value | None) -> Value:
    window = _dilated_window(op, x)
    _require_filter(x, w, bias, outputs=3)
    rules.require_shape((1, None, None, None), filter=w)
    outputs = w.shape[3] or 0
    # Some converters leave depth_multiplier at 0, so the shapes come first.
    channels = _channels(op, x) or outputs // max(op.options.depthMultiplier, 1)
    whole = channels and outputs % channels == 0
    rules.require(whole, f"filter has {outputs} channels, not a multiple of the input's {channels}")
    y = g.op("Conv", x.channels_first(), w.transposed((3, 0, 1, 2)), bias, group=channels, **window)
    return y.channels_last()


@builds("TRANSPOSE_CONV", "output_shape filter input bias?", fused=True)
def _transposed(
    g: Emitter, op: Operator, shape: Value, w: Value, x: Value, bias: Value | None
) -> Value:
    """The output is a window of the wanted size onto the full result."""
    strides = _window(op, x)["strides"]
    _require_filter(x, w, bias, outputs=0)
    rules.require_shape((None, None, None, w.shape[3]), input=x)
    rules.require_integers(output_shape=shape)
    rules.require_shape((4,), output_shape=shape)
    if shape.is_constant:
        rules.require_at_least(1, output_shape=min(shape.tolist()[1:]))
        sides = zip(shape.tolist()[1:3], x.shape[1:3], w.shape[1:3], strides, strict=True)
        reached = all(not (n and k) or out < n * stride + k for out, n, k, stride in sides)
        rules.require(reached, f"output_shape {shape.tolist()} is too large for the input")

    size, kernel = g.op("Gather", g.vector(shape), [1, 2]), g.lengths(w, (1, 2))

    def reach(inputs_less_one: Value) -> Value:
        return g.op("Add", g.op("Mul", inputs_less_one, strides), kernel)

    begin = Value.constant(np.zeros(2, np.int64))
    if op.options.padding == _SAME:  # as the convolution from `size` would pad
        padding = g.op("Sub", reach(g.op("Div", g.op("Sub", size, 1), strides)), size)
        begin = g.op("Div", g.op("Max", padding, 0), 2)
    end = g.op("Add", begin, size)
    excess = g.op("Sub", reach(g.op("Sub", g.lengths(x, (1, 2)), 1)), end)

    inputs = x.channels_first(), w.transposed((3, 0, 1, 2)), bias
    if excess.is_constant:
        pads = begin.tolist() + [max(n, 0) for n in excess.tolist()]
        extra = [max(-n, 0) for n in excess.tolist()]
        y = g.op("ConvTranspose", *inputs, strides=strides, pads=pads, output_padding=extra)
    else:
        extra = [stride - 1 for stride in strides]
        y = g.op("ConvTranspose", *inputs, strides=strides, output_padding=extra)
        y = g.op("Slice", y, begin, end, [2, 3])
    return y.channels_last()


@builds("AVERAGE_POOL_2D MAX_POOL_2D", "input", fused=True)
def _pool(g: Emitter, op: Operator, x: Value) -> Value:
    window, height, width = _window(op, x), op.options.filterHeight, op.options.filterWidth
    rules.require_at_least(1, filter_height=height, filter_width=width)
    op_type = "MaxPool" if op.name == "MAX_POOL_2D" else "AveragePool"
    return g.op(op_type, x.channels_first(), kernel_shape=[height, width], **window).channels_last()


@builds("L2_POOL_2D", "input", fused=True)
def _l2_pool(g: Emitter, op: Operator, x: Value) -> Value:
    rules.require_real(input=x)
    return g.map("Sqrt", _pool(g, op, g.map("Mul", x, x)))
