"""Estimate how much work a run is for the plain kernels, in passes of numpy over an element.

Matrix products count only by their results: BLAS makes them either way.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpurt.errors import MISFITS
from gpurt.graph import Graph, Node
from gpurt.symbols import bindings, substitute
from gpurt.types import Shape

_STEP_IN_A_TREE = 10


def _forest(node: Node) -> float:
    trees = node.attributes["trees"]
    count, votes = max(len(trees.roots), 1), len(trees.vote_leaf) / max(trees.leaves, 1)
    return count * (_STEP_IN_A_TREE * (math.log2(1 + trees.leaves / count) + 1) + votes)


# What each row costs besides, in the operators whose results do not show it.
_FOR_EACH_ROW: dict[str, Callable[[Node], float]] = {
    "Forest": _forest,
    "SupportVectors": lambda node: node.attributes["machine"].vectors.size,
}


class Work:
    def __init__(self, graph: Graph) -> None:
        self._inputs, self._passes = graph.input_shapes(), Counter[Shape]()
        for node in graph.nodes:
            given, results = (
                [getattr(type_, "shape", None) or () for type_ in graph.types_of(names)]
                for names in (node.inputs, node.outputs)
            )
            self._passes.update(results)
            if node.op_type in _FOR_EACH_ROW:
                self._passes[results[0][:1]] += int(_FOR_EACH_ROW[node.op_type](node))
            elif node.op_type in ("Distances", "CDist"):
                self._passes[results[0] + given[0][1:]] += 1
            elif node.op_type == "IntegerLayer":  # its weights become floats in each run
                self._passes[()] += sum(layer.weights.size for layer in node.attributes["layers"])

    def of(self, feeds: list[Any]) -> int:
        """What depends on data is left out."""
        known = bindings(self._inputs, [getattr(x, "shape", ()) for x in feeds])
        total = sum(getattr(x, "size", 0) for x in feeds)
        with suppress(*MISFITS):  # the run will say what is wrong with these shapes
            for shape, passes in self._passes.items():
                lengths = [substitute(length, known) for length in shape]
                total += passes * math.prod(n for n in lengths if isinstance(n, int))
        return total
