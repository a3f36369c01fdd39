"""Join a large product with its bias and GELU, so that they reach tiles still in the cache."""

from __future__ import annotations

from gpurt import dtypes
from gpurt.backends.products import LAYER_WEIGHTS
from gpurt.graph import Graph, Node
from gpurt.ops.registry import operator_of
from gpurt.passes.patterns import Patterns, new_node, rewritten


def fuse_layers(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "MatMul")


def _fuse(patterns: Patterns, product: Node) -> None:
    constants = patterns.graph.constants
    weights, add = constants.get(product.inputs[1]), patterns.only_reader(product.outputs[0], "Add")
    if weights is None or add is None or (biased := patterns.bias(add)) is None:
        return
    large = weights.ndim == 2 and weights.size >= LAYER_WEIGHTS
    if not large or constants[biased[1]].shape != weights.shape[1:]:
        return
    nodes, curve = [product, add], patterns.only_reader(add.outputs[0], "Gelu")
    if curve and curve.attributes.get("approximate") == "none":
        nodes.append(curve)
    # An elementwise chain that goes on takes the bias along for nothing.
    goes_on = any(operator_of(node).elementwise for node in patterns.readers[nodes[-1].outputs[0]])
    if patterns.dtype(add.outputs[0]) == dtypes.FLOAT32 and not goes_on:
        inputs, gelu = [*product.inputs, biased[1]], nodes[-1] is curve
        patterns.replace(nodes[-1], new_node("Layer", inputs, nodes[-1].outputs, *nodes, gelu=gelu))
