"""Give a Reshape a constant target, where its exporter builds one from the input's own lengths.

`x.view(x.size(0), x.size(1), 12, 32)` takes eight nodes to say what the target [0, 0, 12, 32] does.
"""

from __future__ import annotations

import numpy as np

from gpurt.graph import Graph, Node
from gpurt.passes.matching.patterns import Patterns, new_node, rewritten


def constant_reshapes(graph: Graph) -> Graph:
    return rewritten(graph, _simplify, "Reshape")


def _simplify(patterns: Patterns, reshape: Node) -> None:
    x, shape = reshape.inputs
    if (concat := patterns.producer(shape, "Concat")) is None:
        return
    target: list[int] = []
    for piece in concat.inputs:
        lengths = patterns.graph.constants.get(piece)
        if lengths is not None and lengths.ndim == 1 and lengths.all():
            target += lengths.tolist()
        elif _is_length(patterns, piece, x, axis=len(target)):
            target.append(0)
        else:
            return
    constant = patterns.graph.add_constant(shape, np.array(target, np.int64))
    patterns.replace(reshape, new_node("Reshape", [x, constant], reshape.outputs, reshape))


def _is_length(patterns: Patterns, name: str, x: str, axis: int) -> bool:
    unsqueeze = patterns.producer(name, "Unsqueeze")
    gather = patterns.producer(unsqueeze.inputs[0] if unsqueeze else name, "Gather")
    shape = gather and patterns.producer(gather.inputs[0], "Shape")
    if not gather or not shape or shape.inputs[0] != x:
        return False
    whole = not shape.attributes.get("start") and shape.attributes.get("end") is None
    return whole and patterns.scalar(gather.inputs[1], rank=1) == axis
