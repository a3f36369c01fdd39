"""Decide which nodes of a GPU plan run on the host, and split the plan around the device's part."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpurt.graph import Graph, Node
from gpurt.limits import SHAPE_LIKE
from gpurt.ops.registry import operator_of
from gpurt.types import TensorType, Type, is_host_only


def host_nodes(graph: Graph) -> set[Node]:
    """The nodes that run in numpy: work on strings and maps, and arithmetic on shapes.

    A node with subgraphs is in neither place. It takes its inputs wherever they lie.
    """
    nodes = [node for node in graph.nodes if not node.subgraphs]
    host = {node for node in nodes if _needs_host(node, graph)}

    # Forwards: what is computed from shapes and small constants alone is itself small.
    shapely = {name for name, array in graph.constants.items() if array.size <= SHAPE_LIKE}
    # What the host could compute without reading anything back from the device.
    within_reach = {*graph.constants, *(n for n in graph.inputs if _suits_host(graph.types[n]))}
    for node in nodes:
        operator, reads = operator_of(node), _data_inputs(node)
        if shapely.issuperset(reads) and not operator.generates and not operator.random:
            host.add(node)
            shapely.update(node.outputs)
        if node in host or within_reach.issuperset(reads):
            within_reach.update(node.outputs)

    # Backwards: if the host needs a value within its reach, it computes that value too.
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        if not node.subgraphs and any(n in wanted and n in within_reach for n in node.outputs):
            host.add(node)
        wanted.update(_host_reads(node, host))
    return host


def _data_inputs(node: Node) -> list[str]:
    """The inputs whose elements the node reads."""
    shape_only = operator_of(node).shape_only
    return [name for i, name in enumerate(node.inputs) if name and i not in shape_only]


def _host_reads(node: Node, host: set[Node]) -> list[str]:
    """The inputs that the node reads on the host, as it does some even if it runs on the device."""
    if node in host:
        return _data_inputs(node)
    return [name for i, name in enumerate(node.inputs) if name and i in operator_of(node).host]


def read_on_host(graph: Graph, host: set[Node]) -> set[str]:
    """The graph's inputs that the host reads: shapes, trip counts, strings."""
    read = {name for name in graph.inputs if is_host_only(graph.types[name])}
    for node in graph.nodes:
        read.update(_host_reads(node, host))
    return read.intersection(graph.inputs)


def _needs_host(node: Node, graph: Graph) -> bool:
    values = (*_data_inputs(node), *filter(None, node.outputs))
    return operator_of(node).host_only or any(is_host_only(graph.types[name]) for name in values)


def _suits_host(type_: Type) -> bool:
    small = isinstance(type_, TensorType) and type_.size is not None and type_.size <= SHAPE_LIKE
    return small or is_host_only(type_)


def split(graph: Graph, host: set[Node]) -> tuple[Graph, Graph, Graph]:
    """The host's work on the feeds, the part that involves the device, and the host's work after.

    With the string look-ups before it and the labels and dicts after it, the middle part has one
    upload, one download and one wait, and can be replayed as a whole.
    """
    before, known = [], {"", *graph.inputs, *graph.constants}
    for node in graph.nodes:
        # The shape of a numeric feed is read in the middle, where a replay can skip it.
        measured = set(node.inputs).difference(_data_inputs(node), [""])
        reads_feed_shape = any(not is_host_only(graph.types[name]) for name in measured)
        if node in host and known.issuperset(node.inputs) and not reads_feed_shape:
            before.append(node)
            known.update(node.outputs)

    early = set(before)
    middle, after, read_by_middle = [], [], set[str]()
    for node in reversed([node for node in graph.nodes if node not in early]):
        measures = bool(operator_of(node).shape_only)
        if node in host and not measures and read_by_middle.isdisjoint(node.outputs):
            after.append(node)
        else:
            middle.append(node)
            read_by_middle.update(filter(None, node.inputs))

    last = _part(graph, after[::-1], graph.outputs)
    core = _part(graph, middle[::-1], [*graph.outputs, *last.inputs])
    return _part(graph, before, [*graph.outputs, *last.inputs, *core.inputs]), core, last


def _part(graph: Graph, nodes: list[Node], wanted: Iterable[str]) -> Graph:
    made = {name for node in nodes for name in node.outputs}
    reads = dict.fromkeys(name for node in nodes for name in node.inputs if name)
    inputs = [name for name in reads if name not in made and name not in graph.constants]
    outputs = [name for name in dict.fromkeys(wanted) if name in made]
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs)
