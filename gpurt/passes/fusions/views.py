"""Put one `View` node in the place of each chain of reshapes, transposes and slices.

This comes after every analysis, just before a graph is compiled: nothing can see into a `View`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from gpurt.graph import Graph, Node
from gpurt.limits import SHAPE_LIKE
from gpurt.ops.registry import operator_of
from gpurt.ops.views import Chains, Link

_VIEWS = {"Expand", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


def fuse_views(graph: Graph, leave: Collection[Node] = ()) -> Graph:
    """A value that several nodes read ends a chain, since making it may take a copy."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    groups = dict[Node, list[Node]]()  # each under its first node, whose place it takes
    first_of, made_at = dict[str, Node](), dict[str, int]()
    places = {node: i for i, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        first = node
        if _is_view(node, graph) and node not in leave:
            source, *others = node.inputs
            first = first_of.get(source, node)
            alone = len(readers[source]) == len(node.outputs) == 1 and source not in outputs
            if not alone or any(made_at.get(name, -1) >= places[first] for name in others):
                first = node
            groups.setdefault(first, []).append(node)
            first_of |= dict.fromkeys(node.outputs, first)
        made_at |= dict.fromkeys(filter(None, node.outputs), places[first])
    merged = {node for group in groups.values() for node in group[1:]}
    nodes = [node for node in graph.nodes if node not in merged]
    return graph.with_nodes(_view(groups[n], graph) if n in groups else n for n in nodes)


def _is_view(node: Node, graph: Graph) -> bool:
    if node.domain or node.op_type not in _VIEWS:
        return False
    return all(
        graph.constants[n].size <= SHAPE_LIKE for n in node.inputs[1:] if n in graph.constants
    )


def _view(nodes: list[Node], graph: Graph) -> Node:
    values, others, links = [nodes[0].inputs[0]], dict[str, int](), list[Link]()

    def operand(name: str) -> Any:
        if name in graph.constants:
            return tuple(graph.constants[name].ravel().tolist())
        return others.setdefault(name, len(others)) if name else None

    for node in nodes:
        operator = operator_of(node)
        keywords = operator.keywords(node.attributes, (), (None,) * len(node.outputs))
        operands = tuple(map(operand, node.inputs[1:]))
        settings = tuple((key, _hashable(value)) for key, value in keywords.items())
        links.append(Link(operator.function, values.index(node.inputs[0]), operands, settings))
        values += node.outputs
    inner = {"", *(node.inputs[0] for node in nodes)}
    results = {name: i for i, name in enumerate(values) if name not in inner}
    dtypes = tuple(graph.tensor(name).dtype for name in others)
    chains = Chains(tuple(links), dtypes, tuple(results.values()))
    attributes = {"chains": chains, "labels": [node.label for node in nodes]}
    origins = tuple(dict.fromkeys(name for node in nodes for name in node.origins or [node.label]))
    return Node("View", (values[0], *others), tuple(results), attributes, origins=origins)


def _hashable(value: Any) -> Any:
    return tuple(np.ravel(value).tolist()) if isinstance(value, list | np.ndarray) else value
