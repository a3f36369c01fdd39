"""Join a product with its bias and its ReLU or GELU, so that they reach tiles still in cache."""

from __future__ import annotations

from gpurt import dtypes
from gpurt.devices.epilogue import GELU, LINEAR, RELU, Activation
from gpurt.graph import Graph, Node
from gpurt.ops.registry import operator_of
from gpurt.passes.matching.patterns import Patterns, either_way, rewritten

_MIN_COLUMNS = 48  # a narrower result is not worth finishing while it is in the cache


def fuse_layers(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "MatMul")


def _fuse(patterns: Patterns, product: Node) -> None:
    weights = patterns.graph.constants.get(product.inputs[1])
    if weights is None or weights.ndim != 2 or weights.shape[1] < _MIN_COLUMNS:
        return
    add = patterns.only_reader(product.outputs[0], "Add")
    if add is None or patterns.dtype(add.outputs[0]) != dtypes.FLOAT32:
        return
    activation, last = _activation(patterns, add.outputs[0])
    nodes = [product, add, *last]
    # An elementwise chain that goes on takes the bias along for nothing.
    if any(operator_of(node).elementwise for node in patterns.readers[nodes[-1].outputs[0]]):
        return
    if bias := _bias(patterns.graph, add, weights.shape[1]):
        builder = patterns.replace(nodes[-1], *nodes)
        builder.emit("Layer", [*product.inputs, bias], *nodes[-1].outputs, activation=activation)


def _activation(patterns: Patterns, sums: str) -> tuple[Activation, list[Node]]:
    if relu := patterns.only_reader(sums, "Relu"):
        return RELU, [relu]
    gelu = patterns.only_reader(sums, "Gelu")
    if gelu and gelu.attributes.get("approximate") == "none":
        return GELU, [gelu]
    return LINEAR, []


def _bias(graph: Graph, add: Node, columns: int) -> str | None:
    """The constant that `add` adds to each row, as a vector. scikit-learn's is a matrix."""
    for product, name in either_way(add):
        if (bias := graph.constants.get(name)) is None:
            continue
        if bias.shape == (columns,):
            return name
        if bias.shape == (1, columns) and (graph.tensor(product).rank or 0) >= 2:
            return graph.add_constant(name, bias[0])
    return None
