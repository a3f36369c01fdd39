"""Recognise a written-out softmax, or its logarithm."""

from __future__ import annotations

from gpurt.graph import Graph, Node
from gpurt.passes.matching.algebra import is_formula, uses, variable
from gpurt.passes.matching.patterns import Patterns, rewritten


def fuse_softmax(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "ReduceSum")


def _fuse(patterns: Patterns, total: Node) -> None:
    """Only the form that subtracts the maximum: the other overflows, and a fused one would not."""
    powers = patterns.producer(total.inputs[0], "Exp")
    if not powers or not (shifted := patterns.producer(powers.inputs[0], "Sub")):
        return
    x, most = shifted.inputs[0], patterns.producer(shifted.inputs[1], "ReduceMax")
    axes = patterns.reduced_axes(total)
    if not most or most.inputs[0] != x or not axes or axes[1:]:
        return
    if patterns.reduced_axes(most) != axes:
        return

    sums = total.outputs[0]
    forms = [("Softmax", sums, variable(powers.outputs[0]) * variable(sums, -1))]
    for log in (node.outputs[0] for node in patterns.readers[sums] if node.op_type == "Log"):
        forms.append(("LogSoftmax", log, variable(x) - variable(most.outputs[0]) - variable(log)))
    for op_type, start, formula in forms:
        for last in uses(patterns, start):
            if is_formula(patterns, last.outputs[0], formula, x):
                builder = patterns.replace(last, most, powers, last)
                builder.emit(op_type, [x], *last.outputs, axis=axes[0])
                break
