"""Drop the nodes and constants that no output depends on. Inputs stay."""

from __future__ import annotations

from dataclasses import replace

from gpurt.graph import Graph


def prune(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            kept.append(node)
    names = needed.union(graph.inputs, *(filter(None, node.outputs) for node in kept))
    constants = {name: graph.constants[name] for name in needed if name in graph.constants}
    types = {name: graph.types[name] for name in names}
    return replace(graph, nodes=kept[::-1], constants=constants, types=types)
