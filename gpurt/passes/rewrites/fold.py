"""Infer shapes afresh, and compute at load whatever then depends only on constants."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.errors import MISFITS
from gpurt.graph import Graph, Node, frozen
from gpurt.ops.binding import evaluate
from gpurt.ops.facts import Unknown
from gpurt.ops.inference import as_array, consult, infer, operands_of
from gpurt.ops.registry import operator_of
from gpurt.passes.rewrites.narrow_weights import widened_in_each_run
from gpurt.symbols import Dim, Expr, symbols_in
from gpurt.types import TensorType

_MAX_GROWTH = 1 << 24  # elements; a larger fill or broadcast is cheaper to redo than to keep


def fold_constants(graph: Graph, assume: bool = False) -> Graph:
    """If it may `assume`, shapes are followed further, by taking some lengths to be positive."""
    folded, kept, given = graph.with_nodes([]), widened_in_each_run(graph), graph.input_symbols()
    for node in graph.nodes:
        lengths = _assumptions(node, folded) if assume else []
        if lengths and given >= symbols_in(lengths):
            node = replace(node, attributes=node.attributes | {"assumed": True})
            folded.assumptions = folded.assumptions.union(lengths)
        node = _with_constants_inside(node, folded) if node.subgraphs else node
        infer(node, folded)
        if node.subgraphs or node in kept or (results := _results(node, folded)) is None:
            folded.nodes.append(node)
            continue
        for name, array in zip(node.outputs, results, strict=False):
            if name:
                folded.constants[name] = frozen(array)
                folded.types[name] = TensorType(folded.tensor(name).dtype, array.shape)
    return folded


def _assumptions(node: Node, graph: Graph) -> list[Dim]:
    rule = operator_of(node).assumes
    try:
        lengths = consult(rule, node, operands_of(node, graph)) if rule else []
    except (Unknown, *MISFITS):
        return []
    return lengths if all(isinstance(n, Expr) for n in lengths) else []


def _results(node: Node, graph: Graph) -> tuple[np.ndarray, ...] | None:
    operator, inputs = operator_of(node), []
    types = [graph.types[name] for name in node.outputs if name]
    tensors = [type_ for type_ in types if isinstance(type_, TensorType)]
    if operator.random or len(tensors) < len(types):
        return None
    if all(y.values is not None and not symbols_in(y.values) for y in tensors):
        return tuple(as_array(y.values or (), y.shape, y.dtype) for y in tensors)

    for i, name in enumerate(node.inputs):
        value = graph.constants.get(name)
        if value is None and name and i in operator.shape_only:
            value = _placeholder(graph.types[name])
        if value is None and name:
            return None
        inputs.append(value)
    limit = _MAX_GROWTH + 8 * sum(x.size for x in inputs if x is not None)
    if any(operator.generates if y.size is None else y.size > limit for y in tensors):
        return None
    return evaluate(node, graph, inputs)


def _placeholder(type_: object) -> np.ndarray | None:
    """An array that takes no memory, for a value whose shape is the same in every run."""
    if not isinstance(type_, TensorType) or type_.size is None or type_.size >= 2**56:
        return None
    return np.broadcast_to(np.zeros((), type_.dtype), type_.shape)  # type: ignore[arg-type]


def _with_constants_inside(node: Node, graph: Graph) -> Node:
    """Move the captures that have become constants into the node's subgraphs."""
    count = node.attributes["captures"]
    first = len(node.inputs) - count
    captures = enumerate(node.inputs[first:])
    moved = {i: graph.constants[name] for i, name in captures if name in graph.constants}
    if not moved:
        return node
    attributes = node.attributes | {"captures": count - len(moved)}
    for key, body in node.subgraphs.items():
        own = len(body.inputs) - count
        attributes[key] = inner = body.with_nodes(body.nodes)
        inner.constants.update({body.inputs[own + i]: array for i, array in moved.items()})
        inner.inputs = [name for i, name in enumerate(body.inputs) if i - own not in moved]
    inputs = tuple(name for i, name in enumerate(node.inputs) if i - first not in moved)
    return replace(node, inputs=inputs, attributes=attributes)
