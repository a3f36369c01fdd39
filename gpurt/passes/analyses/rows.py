"""Prove that a graph treats each row of its inputs on its own.

Such a graph can be run in chunks, or on a padded batch. The inputs' first lengths are made one
symbol, and shapes are inferred afresh. A value then has the batch along the one axis whose length
is a multiple of that symbol, and each operator's `rows` fact says whether it may.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from gpurt.errors import MISFITS
from gpurt.graph import Graph, Node
from gpurt.ops.facts import SIZES, Unknown
from gpurt.ops.inference import bodies_of, consult, inferred, operands_of
from gpurt.ops.registry import is_random, operator_of
from gpurt.symbols import Atom, quotient, symbols_in
from gpurt.types import TensorType, Type, shape_of

BATCH = Atom(varies=True).expr


def trace_rows(graph: Graph) -> Graph | None:
    """The graph typed in terms of `BATCH`, if each row of its outputs follows from its inputs'."""
    if not graph.inputs or any(not s or isinstance(s[0], int) for s in graph.input_shapes()):
        return None
    return _traced(graph, graph.inputs)


def keeps_rows(node: Node, graph: Graph, batched: Collection[str]) -> bool:
    """Whether one node does that, if these of its inputs have the batch."""
    types = {name: graph.types[name] for name in (*node.inputs, *node.outputs) if name}
    alone = Graph([node], [], list(filter(None, node.outputs)), graph.constants, types)
    return all(graph.tensor(name).shape for name in batched) and bool(_traced(alone, batched))


def is_batch(type_: Type) -> bool:
    """Whether a value of a traced graph has one place along its first axis for each row."""
    return (shape_of(type_) or ())[:1] == (BATCH,)


def _traced(graph: Graph, batched: Collection[str]) -> Graph | None:
    given = {name: graph.tensor(name) for name in batched}
    given = {n: TensorType(x.dtype, (BATCH, *(x.shape or ())[1:])) for n, x in given.items()}
    traced = inferred(graph, given)
    try:
        ragged = _follow(traced)
    except (Unknown, *MISFITS):
        return None
    whole = all(is_batch(traced.types[name]) and name not in ragged for name in graph.outputs)
    return traced if whole else None


def _follow(graph: Graph) -> dict[str, str]:
    """Raise unless every node keeps rows apart. Return the tokens that pad any ragged values."""
    ragged: dict[str, str] = {}
    for node in graph.nodes:
        operator, operands = operator_of(node), operands_of(node, graph)
        results = [graph.types[name] for name in node.outputs if name]
        given = list(filter(None, operands))
        for name, own in zip(node.inputs, operands, strict=True):
            if own:
                own.rows, own.padding = _axis(own.type), ragged.get(name)
        padded = [x for x in given if x.padding is not None]
        _require(not is_random(node))
        if not any(x.rows is not None or _counts_rows(x.type) for x in given):
            continue
        if not padded and all(getattr(y, "values", None) is not None for y in results):
            continue  # arithmetic on shapes, whose results say how they depend on the batch

        free = consult(operator.rows, node, operands) if operator.rows else ()
        for x, axes in zip(operands, [*free, *[()] * len(operands)], strict=False):
            if x and x.rows is not None:
                _require(x.rows in axes or x.rows - x.rank in axes)
            _require(not x or axes is SIZES or not _counts_rows(x.type))
        _require(all(_axis(y) is not None for y in results))
        _require(not any(map(_follow, bodies_of(node, graph).values())))

        token = consult(operator.padding, node, operands) if operator.padding else None
        if operator.reshapes:
            token = _reshaped(operands[0], results[0])
        _require(not padded or operator.padding or token is not None)
        ragged |= {name: token for name in node.outputs[:1] if token is not None}
    return ragged


def _reshaped(x: Any, y: Type) -> str | None:
    """Rows stay whole if as much lies outside them as before, and ragged ones if they stay last."""
    shape = shape_of(y) or ()
    _require(x.rows is not None and math.prod(x.shape[: x.rows]) == math.prod(shape[: _axis(y)]))
    return x.padding if x.shape[-1] == shape[-1] else None


def _axis(type_: Type) -> int | None:
    """Where a value has the batch. Each row fills the same number of neighbouring places there."""
    shape = shape_of(type_) or ()
    if not (axes := [i for i, n in enumerate(shape) if _mentions_batch([n])]):
        return None
    places = quotient(shape[axes[0]], BATCH)
    _require(len(axes) == 1 and places is not None and not _mentions_batch([places]))
    return axes[0]


def _counts_rows(type_: Type) -> bool:
    return _mentions_batch(getattr(type_, "values", None) or ())


def _mentions_batch(values: Any) -> bool:
    return BATCH.atom in symbols_in(values)


def _require(condition: object) -> None:
    if not condition:
        raise Unknown
