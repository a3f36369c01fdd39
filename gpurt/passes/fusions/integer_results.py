"""Move what follows an `IntegerLayer` into it: scales, a bias, an activation and quantising.

Then join the dense layers that read the same codes, such as queries, keys and values.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.devices.epilogue import LINEAR
from gpurt.devices.integers import IntegerLayer
from gpurt.dtypes import FLOAT32, INT32
from gpurt.graph import Graph, Node
from gpurt.passes.matching.activations import activation_of
from gpurt.passes.matching.patterns import Patterns, either_way
from gpurt.passes.matching.quantization import Coding, coding_of, is_single, per_filter

_ROUNDING = 2**-22  # what float32 may have cost a bias that was a whole number of units


def finish_integer_layers(graph: Graph) -> Graph:
    if not (nodes := [node for node in graph.nodes if node.op_type == "IntegerLayer"]):
        return graph
    patterns = Patterns(graph)
    for node in nodes:
        patterns.absorb_readers(node, _merged)
    return _join_siblings(patterns.result())


def sums_may_wrap(layer: IntegerLayer, bias: Any = 0) -> bool:
    """Quantisers give a dead filter a bias near the limit, but also next to no weights."""
    room = np.broadcast_to(2.0**31 - np.abs(bias), layer.filters)
    (doubtful,) = np.nonzero(room <= layer.weights[0, 0].size * 255**2)
    weights = layer.weights[np.divmod(doubtful, layer.weights.shape[1])]
    reach = 255 * np.abs(weights - layer.zero_points[doubtful, None, None]).sum((1, 2), np.int64)
    return bool((reach >= room[doubtful]).any())


@np.errstate(all="ignore")
def requantized(layer: IntegerLayer, scale: float, result: Coding) -> IntegerLayer | None:
    """A float layer, whose input has this scale, as one that gives codes and takes a scale of 1."""
    slope, low, high, gelu = layer.activation
    units, step = np.float32(scale) * layer.scales, np.float32(result.scale)
    if slope != 1 or gelu or not np.isfinite(units / step).all():
        return None
    if layer.bias.any():
        whole = np.where(layer.bias, np.rint(layer.bias.astype(np.float64) / units), 0)
        is_whole = np.allclose(whole * units, layer.bias, _ROUNDING, _ROUNDING * step)
        if not is_whole or sums_may_wrap(layer, bias := whole + layer.integer_bias):
            return None
        layer = replace(layer, integer_bias=bias.astype(INT32), bias=np.zeros_like(layer.bias))
    limits = np.iinfo(result.dtype)
    bounds = np.rint(np.array([min(low, high), high], FLOAT32) / step) + result.zero
    low, high = map(int, np.clip(bounds, limits.min, limits.max))
    layer = replace(layer, scales=units / step, activation=LINEAR)
    return replace(layer, dtype=result.dtype, zero=result.zero, low=low, high=high)


def _merged(patterns: Patterns, node: Node, reader: Node) -> Node | None:
    """The layer that also does the work of its reader, if there is one."""
    (layer,), (x, scale, zero_point) = node.attributes["layers"], node.inputs
    new: IntegerLayer | None = None
    if layer.dtype == INT32 and reader.op_type == "Cast":
        new = replace(layer, dtype=FLOAT32) if patterns.dtype(*reader.outputs) == FLOAT32 else None
    elif layer.dtype != FLOAT32 or reader.domain:
        return None
    elif reader.op_type == "QuantizeLinear":
        given, wanted = patterns.scalar(scale, 1), coding_of(patterns, reader)
        if given is not None and wanted and reader.inputs[0] == node.outputs[0]:
            new = requantized(layer, given, wanted)
            scale = patterns.graph.add_constant("one", np.ones((), FLOAT32))
    elif layer.activation != LINEAR:
        return None
    elif reader.op_type in ("Add", "Mul") and not reader.attributes and not layer.bias.any():
        (other,) = (name for name in reader.inputs if name != node.outputs[0])
        if reader.op_type == "Mul":
            new, scale = _scaled(patterns, node, other)
        elif (bias := _vector(patterns, node, other)) is not None:
            new = replace(layer, bias=bias)
    elif activation := activation_of(reader, node.outputs[0], patterns.graph):
        is_dense = node.attributes["sliding"] is None
        new = replace(layer, activation=activation) if is_dense or not activation.gelu else None
    attributes = node.attributes | {"layers": (new,)}
    return replace(node, inputs=(x, scale, zero_point), attributes=attributes) if new else None


def _scaled(patterns: Patterns, node: Node, factor: str) -> tuple[IntegerLayer | None, str]:
    """The layer and its scale after a Mul: by constants, by a scale made in the run, or by both."""
    (layer,), scale = node.attributes["layers"], node.inputs[1]
    if (scales := _vector(patterns, node, factor)) is not None:
        return replace(layer, scales=layer.scales * scales), scale
    if patterns.scalar(scale, 1) != 1:
        return None, scale
    product = patterns.producer(factor, "Mul")
    for variable, name in either_way(product) if product and not product.attributes else ():
        scales = _vector(patterns, node, name)
        if scales is not None and is_single(patterns, variable, FLOAT32):
            return replace(layer, scales=layer.scales * scales), variable
    return (layer, factor) if is_single(patterns, factor, FLOAT32) else (None, scale)


def _vector(patterns: Patterns, node: Node, name: str) -> np.ndarray | None:
    """A constant operand of the layer's result, if it is the same all over each filter."""
    (layer,), sliding = node.attributes["layers"], node.attributes["sliding"]
    array = patterns.graph.constants.get(name)
    if array is None or array.ndim > (patterns.graph.tensor(node.outputs[0]).rank or 1):
        return None
    return per_filter(array, layer.filters, len(sliding["kernel_shape"]) if sliding else 0)


def _join_siblings(graph: Graph) -> Graph:
    patterns, families = Patterns(graph), defaultdict[object, list[Node]](list)
    for node in graph.nodes:
        if node.op_type == "IntegerLayer" and node.attributes["sliding"] is None:
            (layer,), (x, *parameters) = node.attributes["layers"], node.inputs
            values = [n if (v := patterns.scalar(n, 1)) is None else v for n in parameters]
            kind = layer.weights.dtype, layer.weights.shape[2], layer.activation
            if layer.dtype == FLOAT32:
                families[x, *values, *kind].append(node)
    for first, *others in (family for family in families.values() if len(family) > 1):
        for node in others:
            patterns.replace(node)
        builder, nodes = patterns.replace(first, first, *others), [first, *others]
        layers = tuple(node.attributes["layers"][0] for node in nodes)
        wide = builder.emit("IntegerLayer", first.inputs, FLOAT32, layers=layers, sliding=None)
        widths = patterns.graph.add_constant("widths", np.array([x.filters for x in layers]))
        builder.emit_many("Split", [wide, widths], [node.outputs[0] for node in nodes], axis=-1)
    return patterns.result()
