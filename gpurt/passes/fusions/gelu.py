"""Recognise a written-out GELU. The elementwise fusion then joins it with its bias."""

from __future__ import annotations

import math

from gpurt.graph import Graph, Node
from gpurt.passes.matching.algebra import is_formula, sources, uses, variable
from gpurt.passes.matching.patterns import Patterns, rewritten


def fuse_gelu(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "Erf", "Tanh")


def _fuse(patterns: Patterns, gate: Node) -> None:
    exact = gate.op_type == "Erf"
    for name in sources(patterns, gate.inputs[0]):
        x = variable(name)
        argument = x * 0.5**0.5 if exact else (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
        if not patterns.is_float(name) or not is_formula(patterns, gate.inputs[0], argument, name):
            continue
        gelu = x * (variable(gate.outputs[0]) + 1) * 0.5
        for last in uses(patterns, gate.outputs[0]):
            if is_formula(patterns, last.outputs[0], gelu, name):
                form = "none" if exact else "tanh"
                builder = patterns.replace(last, gate, last)
                builder.emit("Gelu", [name], *last.outputs, approximate=form)
                return
