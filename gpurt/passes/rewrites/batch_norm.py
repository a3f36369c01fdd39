"""Turn a batch norm with constant statistics into a Mul and an Add, which can then be fused."""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.passes.matching.patterns import Patterns, rewritten


def lower_batch_norm(graph: Graph) -> Graph:
    return rewritten(graph, _lower, "BatchNormalization")


def _lower(patterns: Patterns, node: Node) -> None:
    graph, x = patterns.graph, patterns.graph.tensor(node.inputs[0])
    channels = x.shape[1] if x.shape and len(x.shape) > 1 else None
    # A shorter type would round the product before the shift cancels most of it.
    if x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not isinstance(channels, int):
        return
    if (affine := scale_and_shift(node, graph, channels)) is None:
        return
    shape = (channels, *[1] * len((x.shape or ())[2:]))
    scale, shift = (graph.add_constant("affine", a.astype(x.dtype).reshape(shape)) for a in affine)
    builder = patterns.replace(node, node)
    builder.emit("Add", [builder.emit("Mul", [node.inputs[0], scale]), shift], node.outputs[0])


@np.errstate(all="ignore")
def scale_and_shift(
    node: Node, graph: Graph, channels: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """What a batch norm does to each channel, in float64, if that is the same in every run."""
    trains = node.attributes.get("training_mode") or any(node.outputs[1:])
    given = [graph.constants[name] for name in node.inputs[1:] if name in graph.constants]
    if trains or not node.attributes.get("spatial", 1):
        return None
    if [array.shape for array in given] != [(channels,)] * 4:
        return None
    gamma, beta, mean, variance = (array.astype(np.float64) for array in given)
    scale = gamma / np.sqrt(variance + node.attributes["epsilon"])
    return (scale, beta - mean * scale) if np.isfinite(scale).all() else None
