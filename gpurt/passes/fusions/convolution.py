"""Move what follows a convolution into it.

Batch norm, and any other constant scale or shift of each channel, go into the weights and the bias.
Then a residual and an activation go into the epilogue, which saves a pass over memory for each.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpurt.devices.epilogue import Activation
from gpurt.graph import INTERNAL, Graph, Node
from gpurt.passes.matching.patterns import FLOATS
from gpurt.passes.rewrites.batch_norm import scale_and_shift


def fuse_convolution(graph: Graph) -> Graph:
    fused, readers = graph.with_nodes([]), graph.consumers()
    pending: dict[str, Node] = {}  # convolutions that wait for their only reader, by output

    for node in graph.nodes:
        for name in node.inputs:
            if (conv := pending.pop(name, None)) is None:
                continue
            if merged := _merge(conv, node, fused):
                node = replace(
                    merged, outputs=node.outputs[:1], origins=conv.origins + node.origins
                )
            else:
                fused.nodes.append(conv)
        output = node.outputs[0] if node.outputs else ""
        only_one_reads = len(readers[output]) == 1 and output not in graph.outputs
        if only_one_reads and _is_convolution(node) and graph.tensor(output).dtype in FLOATS:
            pending[output] = node
        else:
            fused.nodes.append(node)
    return fused


def _is_convolution(node: Node) -> bool:
    names = ("FusedConv",) if node.domain == INTERNAL else ("Conv", "ConvTranspose")
    return node.op_type in names


def _merge(conv: Node, reader: Node, graph: Graph) -> Node | None:
    """The convolution that also does the work of its reader, if there is one."""
    if reader.domain or "activation" in conv.attributes:
        return None
    value = conv.outputs[0]
    if conv.op_type != "FusedConv" and (folded := _fold(conv, reader, graph)):
        return folded
    if conv.op_type == "ConvTranspose":
        return None

    fused = replace(conv, op_type="FusedConv", domain=INTERNAL, version=1)
    if reader.inputs[0] == value and (activation := _activation(reader, graph)):
        return replace(fused, attributes=conv.attributes | {"activation": activation})
    if conv.op_type == "Conv" and _is_sum_of_two(reader):
        (residual,) = (name for name in reader.inputs if name != value)
        if residual not in graph.constants and _may_match(residual, value, graph):
            return replace(fused, inputs=(*(*conv.inputs, "")[:3], residual))
    return None


def _is_sum_of_two(node: Node) -> bool:
    return node.op_type in ("Add", "Sum") and len(node.inputs) == 2 and not node.attributes


def _may_match(a: str, b: str, graph: Graph) -> bool:
    """Whether the shapes can be equal. If in some run they are not, the operator broadcasts."""
    first, second = graph.tensor(a).shape, graph.tensor(b).shape
    if first is None or second is None:
        return True
    return len(first) == len(second) and not any(
        isinstance(m, int) and isinstance(n, int) and m != n
        for m, n in zip(first, second, strict=True)
    )


def _activation(node: Node, graph: Graph) -> Activation | None:
    match node.op_type:
        case "Relu":
            return Activation(low=0.0)
        case "LeakyRelu":
            return Activation(slope=node.attributes["alpha"])
        case "Clip":
            largest = float(np.finfo(graph.tensor(node.inputs[0]).dtype).max)
            bounds = [node.attributes.get("min", -largest), node.attributes.get("max", largest)]
            for i, name in enumerate(node.inputs[1:]):
                if name:
                    bound = graph.constants.get(name)
                    bounds[i] = math.nan if bound is None or bound.ndim else float(bound)
            return None if any(map(math.isnan, bounds)) else Activation(1.0, *bounds)
    return None


@np.errstate(all="ignore")
def _fold(conv: Node, reader: Node, graph: Graph) -> Node | None:
    x, w_name, bias_name = (*conv.inputs, "")[:3]
    w, group = graph.constants.get(w_name), conv.attributes.get("group", 1)
    if w is None or w.ndim < 3 or not w.size or group < 1 or len(w) % group:
        return None
    transposed = conv.op_type == "ConvTranspose"
    filters = w.shape[1] * group if transposed else len(w)
    bias = graph.constants.get(bias_name) if bias_name else np.zeros(filters)
    affine = _affine(reader, conv.outputs[0], filters, w.ndim, graph)
    if affine is None or bias is None or bias.shape != (filters,):
        return None

    scale, shift = affine
    if transposed:
        scaled = w.reshape(group, len(w) // group, w.shape[1], -1) * scale.reshape(group, 1, -1, 1)
    else:
        scaled = w.reshape(filters, -1) * scale[:, None]
    weights, bias = scaled.reshape(w.shape).astype(w.dtype), (bias * scale + shift).astype(w.dtype)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None  # float16 may hold the result, and not the scaled weights
    if (scale != 1).any():
        w_name = graph.add_constant("weights", weights)
    return replace(conv, inputs=(x, w_name, graph.add_constant("bias", bias)))


def _affine(
    node: Node, value: str, channels: int, rank: int, graph: Graph
) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and the shift, if the node does nothing else to each channel of `value`."""
    if node.op_type == "BatchNormalization":
        return scale_and_shift(node, graph, channels)
    if node.op_type not in ("Add", "Sub", "Mul"):
        return None
    (other,) = (graph.constants.get(name) for name in node.inputs if name != value)
    if other is None:
        return None
    other = other.astype(np.float64)
    shape = (1,) * (rank - other.ndim) + other.shape
    if (
        node.attributes
        or other.ndim > rank
        or shape[1] not in (1, channels)
        or shape[1] != other.size
    ):
        return None
    vector, ones = np.broadcast_to(other.reshape(-1), channels), np.ones(channels)
    if node.op_type == "Mul":
        return vector, np.zeros(channels)
    if node.op_type == "Add":
        return ones, vector
    return (ones, -vector) if node.inputs[0] == value else (-ones, vector)
