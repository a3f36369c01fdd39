"""Put one node in the place of all that follows from the shapes of a graph's inputs alone."""

from __future__ import annotations

from typing import Any

from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.symbols import symbols_in


def hoist_shape_arithmetic(graph: Graph) -> Graph:
    given = graph.input_symbols()

    def is_arithmetic(node: Node) -> bool:
        values = [getattr(graph.types.get(name), "values", None) for name in node.outputs]
        return all(own is not None and given >= symbols_in(own) for own in values)

    arithmetic = dict.fromkeys(filter(is_arithmetic, graph.nodes))
    rest = [node for node in graph.nodes if node not in arithmetic]
    read = {*graph.outputs, *(name for node in rest for name in node.inputs)}
    equal: dict[Any, list[str]] = {}  # each layer of a network asks for the same few shapes
    for name in (name for node in arithmetic for name in node.outputs if name in read):
        equal.setdefault((graph.types[name], graph.tensor(name).values), []).append(name)
    if not equal:
        return graph

    used = symbols_in(value for _, values in equal for value in values)
    pairs = zip(graph.inputs, graph.input_shapes(), strict=True)
    measured = {name: shape for name, shape in pairs if used & symbols_in(shape or ())}
    builder = Builder(graph.with_nodes([])).standing_for(*arithmetic)
    outputs = [names[0] for names in equal.values()]
    settings = {"shapes": list(measured.values()), "results": graph.types_of(outputs)}
    builder.emit_many("Dimensions", list(measured), outputs, **settings)
    for first, *others in equal.values():
        for name in others:
            builder.emit("Identity", [first], name)
    builder.nodes += rest
    return drop_identities(builder.graph)
