"""Make an `IntegerLayer` of each product or convolution of 8-bit values by constant weights.

This comes before constants are folded, which would turn the weights into floats. Whatever is
unusual about a node, or wrong with it, leaves it as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.devices.integers import IntegerLayer
from gpurt.dtypes import FLOAT32, INT32
from gpurt.graph import Graph, Node
from gpurt.passes.fusions.integer_results import requantized, sums_may_wrap
from gpurt.passes.matching.patterns import Patterns
from gpurt.passes.matching.quantization import BYTES, coding, constant, is_single, per_filter


class _Found(NamedTuple):
    layer: IntegerLayer
    x: str
    scale: str  # if omitted, 1
    zero_point: str  # if omitted, 0


def recognize_integer_layers(graph: Graph) -> Graph:
    if not any(node.op_type in _ON_CODES for node in graph.nodes):
        return graph
    patterns = Patterns(graph)
    for node in graph.nodes:
        if node.op_type in _READERS and (found := _READERS[node.op_type](patterns, node)):
            _emit(patterns, node, *found)
    return patterns.result()


def _emit(patterns: Patterns, node: Node, layer: IntegerLayer, x: str, *parameters: str) -> None:
    graph, dtype = patterns.graph, patterns.dtype(x)
    inputs, usual = [x], (np.ones((), FLOAT32), np.zeros((), dtype))
    for name, array in zip(parameters, usual, strict=True):
        inputs.append(name or graph.add_constant("parameter", array))
        if dtype not in BYTES or not is_single(patterns, inputs[-1], array.dtype):
            return
    sliding = None
    if "Conv" in node.op_type:
        kernel = graph.tensor(node.inputs[3 if node.op_type == "QLinearConv" else 1]).shape or ()
        sliding = node.attributes | {"kernel_shape": kernel[2:]}
        if tuple(node.attributes.get("kernel_shape") or kernel[2:]) != kernel[2:]:
            return
    elif "Gemm" in node.op_type and (graph.tensor(x).rank != 2 or node.attributes.get("transA")):
        return
    builder = patterns.replace(node, node)
    builder.emit("IntegerLayer", inputs, *node.outputs, layers=(layer,), sliding=sliding)


def _of_sums(patterns: Patterns, node: Node) -> _Found | None:
    """MatMulInteger and ConvInteger."""
    x, w, x_zero, w_zero = (*node.inputs, "", "")[:4]
    layer = _layer(patterns, node, _codes(patterns, w), "", w_zero)
    return _Found(replace(layer, dtype=INT32), x, "", x_zero) if layer else None


def _of_codes(patterns: Patterns, node: Node) -> _Found | None:
    """QLinearMatMul, QLinearConv and QGemm."""
    x, x_scale, x_zero, w, w_scale, w_zero, *rest = (*node.inputs, "", "", "")[:9]
    bias, *result = rest if node.op_type == "QGemm" else (rest[2], *rest[:2])
    layer = _layer(patterns, node, _codes(patterns, w), w_scale, w_zero)
    if layer and bias:
        values = _bias(patterns, node, bias, layer.filters)
        layer = None if values is None else replace(layer, integer_bias=values)
    if not layer or not result[0]:
        return _Found(layer, x, x_scale, x_zero) if layer else None
    given, wanted = coding(patterns, x, x_scale, x_zero), coding(patterns, *node.outputs, *result)
    layer = requantized(layer, given.scale, wanted) if given and wanted else None
    return _Found(layer, x, "", x_zero) if layer else None


def _of_reals(patterns: Patterns, node: Node) -> _Found | None:
    """MatMul, Gemm and Conv, with both operands straight from a DequantizeLinear."""
    x, w, bias = (*node.inputs, "")[:3]
    transpose = patterns.producer(w, "Transpose")
    of_x = patterns.producer(x, "DequantizeLinear")
    of_w = patterns.producer(transpose.inputs[0] if transpose else w, "DequantizeLinear")
    if not of_x or not of_w or patterns.dtype(x) != FLOAT32 or of_w.attributes.get("block_size"):
        return None
    if (codes := _codes(patterns, of_w.inputs[0])) is None:
        return None
    axes = list(range(codes.ndim))
    order = (transpose.attributes.get("perm") or axes[::-1]) if transpose else axes
    if sorted(order) != axes or codes.ndim < 2:
        return None
    scale, zero = (*of_w.inputs[1:], "")[:2]
    along = order[_axis_of_filters(node)]
    per_tensor = all(patterns.graph.tensor(name).size == 1 for name in (scale, zero) if name)
    if not per_tensor and of_w.attributes.get("axis", 1) not in (along, along - codes.ndim):
        return None
    layer = _layer(patterns, node, codes.transpose(order), scale, zero)
    if not layer or sums_may_wrap(layer):
        return None
    if bias and (beta := node.attributes.get("beta", 1)):
        if (values := _bias(patterns, node, bias, layer.filters)) is None:
            return None
        layer = replace(layer, bias=values * np.float32(beta))
    return _Found(layer, *(*of_x.inputs, "")[:3])


def _codes(patterns: Patterns, name: str) -> np.ndarray | None:
    return constant(patterns, name) if patterns.dtype(name) in BYTES else None


def _axis_of_filters(node: Node) -> int:
    return 0 if "Conv" in node.op_type or node.attributes.get("transB") else 1


def _layer(
    patterns: Patterns, node: Node, codes: np.ndarray | None, scale: str, zero_point: str
) -> IntegerLayer | None:
    """A layer with a float result and no bias. Its weights are a view of the codes."""
    if codes is None or not codes.size or codes.ndim < 2:
        return None
    codes, groups = codes.swapaxes(0, _axis_of_filters(node)), node.attributes.get("group", 1)
    filters, channels = codes.shape[:2]
    if (codes.ndim > 2) != ("Conv" in node.op_type) or groups < 1 or filters % groups:
        return None
    vectors = []
    for name, usual in (scale, np.ones((), FLOAT32)), (zero_point, np.zeros((), codes.dtype)):
        array = constant(patterns, name) if name else usual
        if array is None or array.ndim > 1 or (name and patterns.dtype(name) != usual.dtype):
            return None
        vectors.append(per_filter(array, filters))
    scales, zero_points = vectors
    if scales is None or zero_points is None:
        return None
    return IntegerLayer(
        weights=codes.reshape(groups, filters // groups, channels, -1),
        zero_points=zero_points.astype(INT32),
        integer_bias=np.zeros(filters, INT32),
        scales=scales * np.float32(node.attributes.get("alpha", 1)),
        bias=np.zeros(filters, FLOAT32),
        dtype=FLOAT32,
    )


def _bias(patterns: Patterns, node: Node, name: str, filters: int) -> np.ndarray | None:
    """That of a Gemm may broadcast, unless its opset is older than that."""
    bias = constant(patterns, name)
    broadcasts = "Gemm" in node.op_type and node.attributes.get("broadcast", 1)
    if bias is None or not (bias.ndim <= 2 if broadcasts else bias.shape == (filters,)):
        return None
    return per_filter(bias, filters)


_READERS: dict[str, Callable[[Patterns, Node], _Found | None]] = {
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], _of_sums),
    **dict.fromkeys(["QLinearMatMul", "QLinearConv", "QGemm"], _of_codes),
    **dict.fromkeys(["MatMul", "Gemm", "Conv"], _of_reals),
}
_ON_CODES = {"DequantizeLinear", *(name for name, read in _READERS.items() if read != _of_reals)}
