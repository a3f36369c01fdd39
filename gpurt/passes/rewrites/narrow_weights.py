"""Decide which narrow weights stay as they are stored. Constant folding widens the others.

They stay if widening in each run adds only a share to what the run does anyway: a matrix product
reads all of its weights, and a look-up needs only the rows that it picks.
"""

from __future__ import annotations

from dataclasses import replace

from gpurt.graph import Graph, Node
from gpurt.ops.registry import operator_of
from gpurt.passes.matching.patterns import Patterns

_AXES = {"Gather": "axis", "GatherBlockQuantized": "gather_axis"}


def gather_before_widening(graph: Graph) -> Graph:
    if not any(node.op_type == "Widen" for node in graph.nodes):
        return graph
    patterns = Patterns(graph)
    for gather in (node for node in graph.nodes if node.op_type in _AXES):
        if (widen := patterns.producer(gather.inputs[0], "Widen")) is None:
            continue
        rank = graph.tensor(widen.inputs[0]).rank or 0
        axis = gather.attributes.get(_AXES[gather.op_type], 0)
        if not -rank <= axis < rank or axis % rank == rank - 1:  # the one that is packed
            continue
        builder, inputs = patterns.replace(gather, gather), [*widen.inputs, *gather.inputs[1:]]
        if gather.op_type == "Gather":
            builder.like(widen, builder.like(gather, inputs, [None]), gather.outputs)
        else:
            attributes = gather.attributes | {"stored": widen.attributes["dtype"]}
            builder.like(replace(gather, attributes=attributes), inputs, gather.outputs)
    return patterns.result()


def widened_in_each_run(graph: Graph) -> set[Node]:
    """The nodes that widen weights which only ever go, by way of constant nodes, to products."""
    readers, constant = graph.consumers(), {"", *graph.constants}
    for node in graph.nodes:
        constant.update(node.outputs if constant.issuperset(node.inputs) else ())
    multiplied = set[str]()
    for node in reversed(graph.nodes):
        for name in constant.intersection(node.outputs):
            if all(_takes_as_weights(n, name, constant, multiplied) for n in readers[name]):
                multiplied.add(name)
    return {n for n in graph.nodes if n.op_type == "Widen" and n.outputs[0] in multiplied}


def _takes_as_weights(node: Node, name: str, constant: set[str], multiplied: set[str]) -> bool:
    operator = operator_of(node)
    fits = node.inputs.index(name) in ([0] if operator.views else operator.weights)
    if constant.issuperset(node.inputs):
        return fits and multiplied.issuperset(node.outputs)
    return fits and not operator.views
