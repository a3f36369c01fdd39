"""Compute a float16 network in float32, for processors that have no arithmetic of that width.

Weights are widened once, and values stay wide from one node to the next. They are rounded where the
model casts them, where they are asked for, and for a node that is left in float16.
"""

from __future__ import annotations

import weakref
from dataclasses import replace

import numpy as np

from gpurt import dtypes
from gpurt.dtypes import FLOAT16, FLOAT32
from gpurt.graph import Graph, Node, frozen
from gpurt.ops.builder import Builder
from gpurt.ops.registry import operator_of
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.types import TensorType

# An operator that takes one of these settles its result's type itself.
_TYPE_SETTINGS = {"to", "dtype", "output_dtype", "output_datatype", "output_type", "score_dtype"}
_TYPE_SETTINGS |= {"scoring", "stored", "table", "value"}

_WIDENED = weakref.WeakValueDictionary[object, np.ndarray]()  # shared by plans and by subgraphs


def compute_in_float32(graph: Graph) -> Graph:
    twins = _Twins(graph)
    if not twins.halves:
        return graph
    for node in graph.nodes:
        if _can_widen(node, graph, twins.halves) and twins.gains(node):
            twins.add_widened(node)
        else:
            twins.add(node)
    return drop_identities(twins.graph)


class _Twins:
    """Builds a graph in which float16 values have float32 twins. Pruning drops what is not read."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.with_nodes([])
        tensors = ((name, x) for name, x in graph.types.items() if isinstance(x, TensorType))
        self.halves = {name for name, x in tensors if x.dtype == FLOAT16}
        self._twins: dict[str, str] = {}
        self._unrounded = set[str]()  # the values that are computed as their twins

    def gains(self, node: Node) -> bool:
        """Light nodes follow their inputs. So a table or a cache is never widened to be copied."""
        operator = operator_of(node)
        computed = self.halves.intersection(node.inputs).difference(self.graph.constants)
        if operator.elementwise:
            return not computed.isdisjoint(self._unrounded)
        if operator.moves or node.op_type == "Append":
            return bool(computed) and computed <= self._unrounded
        return True

    def add_widened(self, node: Node) -> None:
        builder = Builder(self.graph, node.origins)
        inputs = tuple(self._twin(name, builder) for name in node.inputs)
        results = {name: self._declare(name) for name in node.outputs if name in self.halves}
        outputs = tuple(results.get(name, name) for name in node.outputs)
        builder.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for name, twin in results.items():
            builder.emit("Cast", [twin], name, to=dtypes.to_onnx(FLOAT16))
        self._unrounded.update(results)

    def add(self, node: Node) -> None:
        """Nothing is rounded only to be measured, or to be cast back."""
        widens = node.op_type == "Cast" and self.graph.tensor(node.outputs[0]).dtype == FLOAT32
        free = [0] if widens else operator_of(node).shape_only
        inputs = (
            self._twins[name] if i in free and name in self._unrounded else name
            for i, name in enumerate(node.inputs)
        )
        self.graph.nodes.append(replace(node, inputs=tuple(inputs)))

    def _twin(self, name: str, builder: Builder) -> str:
        if name in self.halves and name not in self._twins:
            twin = self._declare(name)
            if name in self.graph.constants:
                self.graph.constants[twin] = _widened(self.graph.constants[name])
            else:
                builder.emit("Cast", [name], twin, to=dtypes.to_onnx(FLOAT32))
        return self._twins.get(name, name)

    def _declare(self, name: str) -> str:
        type_ = replace(self.graph.tensor(name), dtype=FLOAT32)
        return self._twins.setdefault(name, self.graph.add_value(name, type_))


def _can_widen(node: Node, graph: Graph, halves: set[str]) -> bool:
    """Whether its results are float16 just because its inputs are."""
    if halves.isdisjoint(node.inputs) or halves.isdisjoint(node.outputs):
        return False
    operator, names = operator_of(node), filter(None, node.inputs + node.outputs)
    settings = {*node.attributes, *(parameter.name for parameter in operator.parameters)}
    if node.subgraphs or operator.random or settings & _TYPE_SETTINGS:
        return False
    return all(isinstance(graph.types[name], TensorType) for name in names)


def _widened(array: np.ndarray) -> np.ndarray:
    key = array.ctypes.data, array.shape, array.strides
    if (wide := _WIDENED.get(key)) is None:
        wide = _WIDENED[key] = frozen(array.astype(FLOAT32))
        weakref.finalize(wide, lambda _: None, array)  # while it lives, the address stays taken
    return wide
