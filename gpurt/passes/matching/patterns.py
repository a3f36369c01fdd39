"""Look around a graph for a pattern, and put other nodes in its place.

A fusion replaces only the last node of its pattern. The others are pruned afterwards if nothing
else reads them, so a value that has other readers, or is an output, always survives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.types import TensorType

# A fused node skips the roundings between its parts, which shorter types could not bear.
FLOATS = (*dtypes.HALVES, dtypes.FLOAT32, dtypes.FLOAT64)


class Patterns:
    """Questions are about the graph as it was given; changes show only in `result`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._outputs = graph.with_nodes(graph.nodes), set(graph.outputs)
        self._producers, self.readers = graph.producers(), graph.consumers()
        self._replacements: dict[Node, Sequence[Node]] = {}

    def producer(self, name: str, *op_types: str) -> Node | None:
        node = self._producers.get(name)
        return node if node and node.op_type in op_types and node.outputs[0] == name else None

    def is_private(self, name: str) -> bool:
        """Whether one node reads the value, once, and nobody else sees it."""
        return len(self.readers[name]) == 1 and not self.is_output(name)

    def is_output(self, name: str) -> bool:
        return name in self._outputs

    def private_producer(self, name: str, *op_types: str) -> Node | None:
        return self.producer(name, *op_types) if self.is_private(name) else None

    def only_reader(self, name: str, *op_types: str) -> Node | None:
        node = self.readers[name][0] if self.is_private(name) else None
        return node if node and node.op_type in op_types else None

    def is_float(self, name: str) -> bool:
        type_ = self.graph.types.get(name)
        return isinstance(type_, TensorType) and type_.dtype in FLOATS

    def dtype(self, name: str) -> np.dtype:
        return self.graph.tensor(name).dtype

    def scalar(self, name: str, rank: int | None = 0) -> float | None:
        """A constant of one element, which adds no axes to an array of `rank`."""
        array = self.graph.constants.get(name)
        if array is None or array.size != 1 or array.ndim > (rank or 0):
            return None
        return float(array.item())

    def bias(self, add: Node) -> tuple[str, str] | None:
        """The other operand and the vector, if an Add adds a constant vector."""
        for x, vector in either_way(add):
            if vector in self.graph.constants and self.graph.constants[vector].ndim == 1:
                return x, vector
        return None

    def reduced_axes(self, node: Node) -> tuple[int, ...] | None:
        """The axes of a reduction that names them and keeps them."""
        if node.op_type == "GlobalAveragePool":
            return tuple(range(2, self.graph.tensor(node.inputs[0]).rank or 0)) or None
        axes = self.graph.constants.get(node.inputs[-1]) if node.inputs[1:] else None
        listed = node.attributes.get("axes", ()) if axes is None else axes.ravel().tolist()
        return tuple(listed) if listed and node.attributes["keepdims"] else None

    def replace(self, node: Node, *stands_for: Node) -> Builder:
        """Drop the node. What the builder emits takes its place."""
        nodes = self._replacements[node] = list[Node]()
        return Builder(self.graph, nodes=nodes).standing_for(*stands_for)

    def absorb_readers(
        self, node: Node, merge: Callable[[Patterns, Node, Node], Node | None]
    ) -> None:
        """The node takes the place of one reader after another, while `merge` makes one of both."""
        last = node
        while self.is_private(node.outputs[0]):
            (reader,) = self.readers[node.outputs[0]]
            if self.is_replaced(reader) or not (merged := merge(self, node, reader)):
                return
            origins = tuple(dict.fromkeys(node.origins + reader.origins))
            node = replace(merged, outputs=reader.outputs[:1], origins=origins)
            self.replace(last)
            self.replace(reader).nodes.append(node)
            last = reader

    def is_replaced(self, node: Node) -> bool:
        return node in self._replacements

    def result(self) -> Graph:
        nodes = (new for old in self.graph.nodes for new in self._replacements.get(old, (old,)))
        return self.graph.with_nodes(nodes)


def rewritten(graph: Graph, rewrite: Callable[[Patterns, Node], object], *op_types: str) -> Graph:
    """Offer `rewrite` each node of these kinds that gives plain floats."""
    if not (nodes := [node for node in graph.nodes if node.op_type in op_types]):
        return graph
    patterns = Patterns(graph)
    for node in nodes:
        if patterns.is_float(node.outputs[0]):
            rewrite(patterns, node)
    return patterns.result()


def either_way(node: Node) -> tuple[tuple[str, str], tuple[str, str]]:
    a, b = node.inputs
    return (a, b), (b, a)
