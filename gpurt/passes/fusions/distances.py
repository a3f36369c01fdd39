"""Replace a Scan that measures distances, one point at a time, by a single operator.

ONNX has no pairwise distance, so converters write nearest neighbours, Gaussian processes and
mixtures as a Scan over the stored points: thousands of small steps for every batch.
"""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.passes.matching.patterns import Patterns
from gpurt.passes.rewrites.fold import fold_constants
from gpurt.passes.rewrites.identities import drop_identities


def fuse_distances(graph: Graph) -> Graph:
    patterns = Patterns(graph)
    for node in graph.nodes:
        if (power := _power(patterns, node)) is None:
            continue
        (x, points), scanned, builder = node.inputs, node.outputs[1], patterns.replace(node, node)
        if (known := graph.constants.get(points)) is not None:
            columns = patterns.graph.add_constant(points, np.ascontiguousarray(known.T))
        else:
            columns = builder.emit("Transpose", [points], perm=(1, 0))
        # The Scan has a row for each point. What reads it usually turns that round at once.
        if turn := next(filter(_is_transpose, patterns.readers[scanned]), None):
            patterns.replace(turn)
        y = builder.emit("Distances", [x, columns], turn.outputs[0] if turn else None, power=power)
        builder.emit("Transpose", [y], scanned, perm=(1, 0))
    return patterns.result()


def _is_transpose(node: Node) -> bool:
    return node.op_type == "Transpose" and tuple(node.attributes.get("perm", (1, 0))) == (1, 0)


def _power(patterns: Patterns, node: Node) -> float | None:
    """`p`, if the node is a Scan whose one result is `sum(abs(x - point) ** p)` for each point."""
    if node.op_type != "Scan" or node.version < 9 or node.attributes["captures"]:
        return None
    if (len(node.inputs), len(node.outputs), node.attributes["num_scan_inputs"]) != (2, 2, 1):
        return None
    if any(any(value) for key, value in node.attributes.items() if key.startswith("scan_")):
        return None
    state, scanned = node.outputs
    if not scanned or patterns.readers[state] or patterns.is_output(state):
        return None
    for type_ in map(patterns.graph.tensor, node.inputs):
        if type_.rank != 2 or type_.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
            return None
    return _power_in_body(fold_constants(drop_identities(node.attributes["body"])))


def _power_in_body(body: Graph) -> float | None:
    if len(body.outputs) != 2 or body.outputs[0] != body.inputs[0]:
        return None
    producers, chain, name = body.producers(), list[Node](), body.outputs[1]
    while name in producers and producers[name].inputs:
        chain.insert(0, producers[name])
        name = chain[0].inputs[0]
    if not chain or set(chain[0].inputs) != set(body.inputs) or not _sums_rows(chain[-1], body):
        return None
    match [node.op_type for node in chain]:
        case ["Sub", "ReduceSumSquare"]:
            return 2.0
        case ["Sub", "Abs", "ReduceSum"]:
            return 1.0
        case ["Sub", "Abs", "Pow", "ReduceSum"]:
            exponent = body.constants.get(chain[2].inputs[1])
            if exponent is not None and exponent.size == 1 and exponent.ndim <= 2:
                return float(exponent.item())
    return None


def _sums_rows(node: Node, body: Graph) -> bool:
    axes = body.constants.get(node.inputs[-1], node.attributes.get("axes", ()))
    return node.attributes.get("keepdims") == 0 and np.ravel(axes).tolist() in ([1], [-1])
