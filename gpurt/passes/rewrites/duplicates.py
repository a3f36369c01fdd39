"""Compute once the masks and positions that the lowering of each layer of a network asks for."""

from __future__ import annotations

from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.passes.rewrites.identities import drop_identities

_SHARED = ("KeyMask", "TokenPlaces", "Angles")


def share_between_layers(graph: Graph) -> Graph:
    if not any(node.op_type in _SHARED for node in graph.nodes):
        return graph
    builder, firsts = Builder(graph.with_nodes([])), dict[object, Node]()
    same: dict[str, str] = {}  # each shared value, and the first that is equal to it

    def identity(name: str) -> object:
        """Every lowering has folded its own copy of the lengths that it needs."""
        array = graph.constants.get(name)
        is_lengths = array is not None and array.dtype == "int64" and array.ndim == 1
        return array.tobytes() if array is not None and is_lengths else same.get(name, name)

    for node in graph.nodes:
        first = node
        if node.op_type in _SHARED or (node.op_type == "Add" and node.inputs[0] in same):
            key = node.op_type, *map(identity, node.inputs), *node.attributes.items()
            first = firsts.setdefault(key, node)
            same.update(zip(node.outputs, first.outputs, strict=True))
        if first is node:
            builder.nodes.append(node)
        else:
            for name in node.outputs:
                builder.emit("Identity", [same[name]], name)
    return drop_identities(builder.graph)
