"""Describe each column of a preprocessed value in terms of the values that it comes from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.ml.columns import ROUND, SOURCE_DTYPES, Action, Column, ColumnOp, check, in_dtype
from gpurt.ml.keys import LookupTable
from gpurt.ops.binding import evaluate
from gpurt.ops.registry import moved_inputs, operator_of
from gpurt.passes.analyses.rows import keeps_rows
from gpurt.types import TensorType

_MAX_WIDTH = 1 << 17
_MAX_DEPTH = 2048  # keeps a long chain of arithmetic from taking quadratic time
_ARITHMETIC = {"Add": Action.ADD, "Sub": Action.ADD, "Mul": Action.MULTIPLY, "Div": Action.DIVIDE}


@dataclass(frozen=True, eq=False)
class Hot:
    """A one-hot column: `values[1]` where `code` is `position`, else `values[0]`."""

    code: Column
    depth: int
    position: int
    values: np.ndarray

    def feeding(self, other: Column) -> Hot | None:
        """None if `other` refuses one of the two values."""
        if not other.steps and other.table is None:
            return self
        values, refusals = other.follow(self.values)
        return None if refusals else Hot(self.code, self.depth, self.position, values)

    def then(self, steps: Sequence[ColumnOp]) -> Hot | None:
        return self.feeding(Column(steps=tuple(steps)))


Feature = Column | Hot


@dataclass(frozen=True)
class Description:
    features: list[Feature]  # of one row, flattened; a column's `source` is a position in `sources`
    nodes: tuple[Node, ...] = ()  # those that it sees through
    depth: int = 0  # of their longest chain


class Describer:
    """Follows a graph's nodes in order. A value that it cannot see through becomes a source."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.sources: list[str] = []
        self.described: dict[str, Description] = {}
        for node in graph.nodes:
            self._visit(node)

    def _width(self, name: str) -> int | None:
        type_ = self._graph.types[name]
        if not isinstance(type_, TensorType) or not type_.shape or type_.dtype not in SOURCE_DTYPES:
            return None
        width = TensorType(type_.dtype, type_.shape[1:]).size
        return width if width and width <= _MAX_WIDTH else None

    def _describe(self, name: str) -> Description:
        if name not in self.described:
            columns = range(self._width(name) or 0)
            self.described[name] = Description([Column(len(self.sources), i) for i in columns])
            self.sources.append(name)
        return self.described[name]

    def _visit(self, node: Node) -> None:
        graph, moved = self._graph, moved_inputs(node)
        rule = _moved if moved and not operator_of(node).elementwise else _RULES.get(node.op_type)
        variables = [name for name in node.inputs if name and name not in graph.constants]
        data = node.inputs if node.op_type == "Columns" else moved or node.inputs[:1]
        if rule is None or variables != list(data):
            return
        if not all(name and self._width(name) for name in (*variables, *node.outputs)):
            return
        if not keeps_rows(node, graph, variables):
            return
        inputs = list(map(self._describe, variables))
        results = rule(node, graph, [feature for given in inputs for feature in given.features])
        nodes = (*dict.fromkeys(seen for given in inputs for seen in given.nodes), node)
        depth = 1 + max(given.depth for given in inputs)
        for name, found in zip(node.outputs, results or (), strict=False):
            features = [feature for feature in found if feature is not None]
            if len(features) == self._width(name) and depth <= _MAX_DEPTH:
                self.described[name] = Description(features, nodes, depth)

    def lost_checks(self, description: Description) -> list[Column]:
        """Columns that are left out on the way to a value, but must still be checked."""
        kept, lost = {c for x in _recipes(description.features) for c in x.checks}, []
        for name in (name for node in reversed(description.nodes) for name in node.outputs):
            for column in _recipes(self._describe(name).features):
                if not (checks := column.checks) <= kept:
                    lost.append(column)
                    kept |= checks
        return lost


def _recipes(features: list[Feature]) -> Iterable[Column]:
    return dict.fromkeys(x.code if isinstance(x, Hot) else x for x in features)


# The features of each output. None stands for whatever cannot be described.
Results = Sequence[Sequence[Feature | None]] | None
Rule = Callable[[Node, Graph, list[Feature]], Results]


def _one_row(graph: Graph, name: str) -> tuple[int, ...]:
    return 1, *(dim for dim in (graph.tensor(name).shape or ())[1:] if isinstance(dim, int))


def _moved(node: Node, graph: Graph, features: list[Feature]) -> Results:
    """Run the operator itself on one row that holds the features' positions."""
    inputs, start = [], 0
    for name in node.inputs:
        if not name or name in graph.constants:
            inputs.append(graph.constants.get(name))
        else:
            shape = _one_row(graph, name)
            inputs.append(np.arange(start, start := start + math.prod(shape)).reshape(shape))
    results = evaluate(node, graph, inputs) or ()
    return [[features[i] for i in result.ravel().tolist()] for result in results]


def _cast(node: Node, graph: Graph, features: list[Feature]) -> Results:
    source, target = (graph.tensor(name).dtype for name in (node.inputs[0], node.outputs[0]))
    if target == dtypes.FLOAT32:
        return [[feature.then([ROUND]) for feature in features]]
    if target == dtypes.FLOAT64:  # a step of any kind marks an integer as converted
        return [[feature.then(in_dtype(target, Action.MULTIPLY, 1)) for feature in features]]
    return [features] if (source, target) == (dtypes.INT32, dtypes.INT64) else None


def _featurewise(node: Node, graph: Graph, features: list[Feature]) -> Results:
    steps = node.attributes["steps"]
    if len(steps) not in (1, (graph.tensor(node.inputs[0]).shape or ())[-1]):
        return None
    return [[feature.then(steps[i % len(steps)]) for i, feature in enumerate(features)]]


def _arithmetic(node: Node, graph: Graph, features: list[Feature]) -> Results:
    source, operand = graph.tensor(node.inputs[0]), graph.constants[node.inputs[1]]
    if source.dtype.kind != "f" or source.shape != graph.tensor(node.outputs[0]).shape:
        return None
    row = _one_row(graph, node.inputs[0])
    operands = np.broadcast_to(-operand if node.op_type == "Sub" else operand, row)
    pairs = zip(features, operands.flat, strict=True)
    return [[f.then(in_dtype(source.dtype, _ARITHMETIC[node.op_type], a)) for f, a in pairs]]


def _looked_up(node: Node, graph: Graph, features: list[Feature]) -> Results:
    table = node.attributes["table"]
    if node.op_type == "Take":
        table = LookupTable(np.arange(len(table)), np.append(table, table[-1:]))
    recipe = Column(table=table)
    return [[feature.feeding(recipe) for feature in features]]


def _columns(node: Node, graph: Graph, features: list[Feature]) -> Results:
    if node.attributes.get("guards"):
        return None
    widths = (math.prod(_one_row(graph, name)) for name in node.inputs)
    starts, recipes = [0, *itertools.accumulate(widths)], node.attributes["columns"]
    return [[features[starts[c.source] + c.index].feeding(c) for c in recipes]]


def _checked(node: Node, graph: Graph, features: list[Feature]) -> Results:
    step = check(**node.attributes)
    return [[feature.then([step]) for feature in features]]


def _curved(node: Node, graph: Graph, features: list[Feature]) -> Results:
    """A recipe's logarithms differ from numpy's in the last bits, which a tree could notice."""
    if any(other.op_type == "Forest" for other in graph.nodes):
        return None
    last = [ROUND] if graph.tensor(node.outputs[0]).dtype == dtypes.FLOAT32 else []
    pairs = zip(features, node.attributes["powers"].T.tolist(), strict=True)
    return [[feature.then([(Action.YEO_JOHNSON, a, b), *last]) for feature, (a, b) in pairs]]


def _indicated(node: Node, graph: Graph, features: list[Feature]) -> Results:
    depths = node.attributes.get("depths") or [node.attributes["depth"]] * len(features)
    codes = [feature for feature in features if isinstance(feature, Column)]
    if len(codes) < len(features):
        return None
    if node.attributes.get("strict"):
        message = f"an input of {node.label} is in none of the categories, and zeros is 0"
        codes = [code.then([ROUND, check(message, depths[0])]) for code in codes]
    else:
        codes = list(map(replace, codes))  # encodings are told apart by their code's identity
    values, pairs = np.array([0.0, 1.0]), zip(codes, depths, strict=True)
    return [[Hot(code, depth, at, values) for code, depth in pairs for at in range(depth)]]


_RULES: dict[str, Rule] = {"Cast": _cast, "Featurewise": _featurewise, "Columns": _columns}
_RULES |= {"Checked": _checked, "YeoJohnson": _curved, "Lookup": _looked_up, "Take": _looked_up}
_RULES |= dict.fromkeys(("Indicator", "Indicators"), _indicated)
_RULES |= dict.fromkeys(_ARITHMETIC, _arithmetic)
