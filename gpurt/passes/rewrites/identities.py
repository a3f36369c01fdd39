"""Remove the nodes that return their input: Identity, and a cast to the same type."""

from __future__ import annotations

from dataclasses import replace

from gpurt.graph import Graph, Node


def drop_identities(graph: Graph) -> Graph:
    source: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        if _is_identity(node, graph):
            source[node.outputs[0]] = source.get(node.inputs[0], node.inputs[0])
        else:
            nodes.append(node)

    # A computed value goes by its last name, which is the one nearest to what users asked for.
    computed = {name for node in nodes for name in node.outputs}.difference(graph.outputs)
    last = {old: new for new, old in source.items() if old in computed}
    names = {alias: last.get(value, value) for alias, value in source.items()} | last

    def renamed(values: tuple[str, ...] | list[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in values)

    result = graph.with_nodes(
        replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs)) for node in nodes
    )
    result.types.update({new: graph.types[old] for old, new in last.items()})
    result.outputs = list(renamed(graph.outputs))
    return result


def _is_identity(node: Node, graph: Graph) -> bool:
    if node.op_type == "Cast":
        dtype = graph.tensor(node.inputs[0]).dtype
        # A saturating cast to a float8 type changes infinities, even from that same type.
        return dtype == graph.tensor(node.outputs[0]).dtype and "float8" not in dtype.name
    return node.op_type == "Identity"
