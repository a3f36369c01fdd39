"""Put a graph's nodes in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from onnx import AttributeProto, NodeProto

from gpurt.errors import ModelError


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """A topological order, as near as possible to the one given."""
    producer = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    waiting = [{producer[n] for n in _reads(node) if n in producer} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for reader, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(reader)

    ready, order = [i for i, sources in enumerate(waiting) if not sources], []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for reader in readers[done]:
            waiting[reader].remove(done)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        stuck = [f"'{n}'" for n, i in producer.items() if waiting[i]]
        raise ModelError(f"the graph has a cycle, so {', '.join(stuck[:5])} cannot be computed")
    return order


def _reads(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and the outer values that its subgraphs use."""
    yield from node.input
    for graph in (a.g for a in node.attribute if a.type == AttributeProto.GRAPH):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        used = {name for inner in graph.node for name in _reads(inner)}
        yield from used.union(output.name for output in graph.output) - local
