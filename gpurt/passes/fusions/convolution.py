"""Move what follows a convolution into it.

Batch norm, and any other constant scale or shift of each channel, go into the weights and the bias.
Then a residual and an activation go into the epilogue, which saves a pass over memory for each.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.graph import INTERNAL, Graph, Node
from gpurt.passes.matching.activations import activation_of
from gpurt.passes.matching.patterns import Patterns, rewritten
from gpurt.passes.rewrites.batch_norm import scale_and_shift


def fuse_convolution(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "Conv", "ConvTranspose")


def _fuse(patterns: Patterns, conv: Node) -> None:
    patterns.absorb_readers(conv, _merge)


def _merge(patterns: Patterns, conv: Node, reader: Node) -> Node | None:
    """The convolution that also does the work of its reader, if there is one."""
    if reader.domain or "activation" in conv.attributes:
        return None
    graph, value = patterns.graph, conv.outputs[0]
    if conv.op_type != "FusedConv" and (folded := _fold(conv, reader, graph)):
        return folded
    if conv.op_type == "ConvTranspose":
        return None

    fused = replace(conv, op_type="FusedConv", domain=INTERNAL, version=1)
    if (activation := activation_of(reader, value, graph)) and not activation.gelu:
        return replace(fused, attributes=conv.attributes | {"activation": activation})
    adds = reader.op_type in ("Add", "Sum") and len(reader.inputs) == 2 and not reader.attributes
    if conv.op_type == "Conv" and adds:
        (residual,) = (name for name in reader.inputs if name != value)
        if residual not in graph.constants and _may_match(residual, value, graph):
            return replace(fused, inputs=(*(*conv.inputs, "")[:3], residual))
    return None


def _may_match(a: str, b: str, graph: Graph) -> bool:
    """Whether the shapes can be equal. If in some run they are not, the operator broadcasts."""
    first, second = graph.tensor(a).shape, graph.tensor(b).shape
    if first is None or second is None:
        return True
    pairs = zip(first, second, strict=False)
    differ = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs)
    return len(first) == len(second) and not differ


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
    if node.op_type not in ("Add", "Sub", "Mul") or node.attributes:
        return None
    (other,) = (graph.constants.get(name) for name in node.inputs if name != value)
    if other is None or other.ndim > rank:
        return None
    shape = (1,) * (rank - other.ndim) + other.shape
    if shape[1] not in (1, channels) or shape[1] != other.size:
        return None
    vector, ones = np.broadcast_to(other.astype(np.float64).ravel(), channels), np.ones(channels)
    if node.op_type == "Mul":
        return vector, np.zeros(channels)
    if node.op_type == "Add":
        return ones, vector
    return (ones, -vector) if node.inputs[0] == value else (-ones, vector)
