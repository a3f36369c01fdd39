"""Compute at load whatever depends only on constants."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.devices.cpu import CpuNamespace
from gpurt.graph import Graph, Node, frozen
from gpurt.ops.binding import FAILURES, as_results, bind
from gpurt.ops.registry import operator_of
from gpurt.types import TensorType

_MAX_GROWTH = 1 << 24  # elements; a larger fill or broadcast is cheaper to redo than to keep


def fold_constants(graph: Graph) -> Graph:
    folded, xp = graph.with_nodes([]), CpuNamespace()
    for node in graph.nodes:
        if node.subgraphs:
            folded.nodes.append(_with_constants_inside(node, folded))
        elif (results := _evaluate(node, folded, xp)) is None:
            folded.nodes.append(node)
        else:
            for name, array in zip(node.outputs, results, strict=False):
                if name:
                    folded.constants[name] = frozen(array)
                    folded.types[name] = TensorType(folded.tensor(name).dtype, array.shape)
    return folded


def _evaluate(node: Node, graph: Graph, xp: CpuNamespace) -> tuple[np.ndarray, ...] | None:
    operator, inputs = operator_of(node), []
    for i, name in enumerate(node.inputs):
        value = graph.constants.get(name)
        if value is None and name and i in operator.shape_only:
            value = _placeholder(graph.types[name])
        if value is None and name:
            return None
        inputs.append(value)

    tensors = [graph.types[name] for name in node.outputs if name]
    if operator.random or not all(isinstance(type_, TensorType) for type_ in tensors):
        return None
    limit = _MAX_GROWTH + 8 * sum(x.size for x in inputs if x is not None)
    if any((graph.tensor(name).size or 0) > limit for name in node.outputs if name):
        return None
    if operator.generates and _could_be_large(node, graph, inputs, limit):
        return None
    try:
        with np.errstate(all="ignore"):
            return as_results(bind(node, graph, xp)(*inputs))
    except FAILURES:
        return None  # it fails again if it ever runs, and it may be in a branch that never does


def _could_be_large(node: Node, graph: Graph, inputs: list[Any], limit: int) -> bool:
    """For a fill whose size inference has missed, a bound from the numbers that set the size."""
    if all(graph.tensor(name).size is not None for name in node.outputs if name):
        return False
    given = [x for x in inputs if x is not None]
    lengths = [x for x in given if x.dtype.kind in "iuf" and x.size <= 64]
    if node.op_type == "Range":
        start, stop, step = (float(x.flat[0]) if x.size else 0.0 for x in given)
        return not abs(stop - start) <= limit * abs(step)
    factors = [max(abs(float(n)), 1.0) for x in lengths for n in x.flat]
    return not math.prod(factors) * max((x.size for x in given), default=1) <= limit


def _placeholder(type_: object) -> np.ndarray | None:
    """An array that takes no memory, for a value whose shape is the same in every run."""
    if not isinstance(type_, TensorType) or type_.size is None or type_.size >= 2**56:
        return None
    return np.broadcast_to(np.zeros((), type_.dtype), type_.shape)  # type: ignore[arg-type]


def _with_constants_inside(node: Node, graph: Graph) -> Node:
    """Move the captures that have become constants into the node's subgraphs."""
    count = node.attributes["captures"]
    first = len(node.inputs) - count
    moved = {
        i: graph.constants[n] for i, n in enumerate(node.inputs[first:]) if n in graph.constants
    }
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
