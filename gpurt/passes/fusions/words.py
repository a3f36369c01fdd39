"""Hold bfloat16 values in two bytes, for a GPU that multiplies them as they are.

Such a value becomes a uint16 tensor of *words*, as stored weights already are. Operators that only
move elements cannot tell, formulas convert as they load and store, and a few kernels compute on
words. Any other operator gets a copy in float32, as it does on every device.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.devices.formula import Formula, Term
from gpurt.dtypes import BFLOAT16, FLOAT32
from gpurt.graph import Graph, Node, frozen
from gpurt.ops.narrow import WORDS, from_words, to_words
from gpurt.ops.registry import operator_of
from gpurt.passes.analyses.placement import host_nodes
from gpurt.passes.fusions.elementwise import as_formula
from gpurt.passes.rewrites.prune import prune
from gpurt.types import TensorType

# Their kernels take arrays of bfloat16 itself.
_COMPUTING = {"MatMul", "Gemm", "Attention", "FusedAttention", "RotaryEmbedding"}
_COMPUTING |= {"Normalize", "LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax"}


def hold_in_words(graph: Graph) -> Graph:
    """The last rewrite of a plan. Inputs of bfloat16 become words, and so may such outputs."""
    if not any(_is_bfloat16(graph, name) for name in graph.types):
        return graph
    host = host_nodes(graph)
    able = {n: form for n in graph.nodes if n not in host and (form := _for_words(n, graph))}
    wanted_wide = {name for node in graph.nodes if node not in able for name in _read(node)}
    forms = _Forms(graph)
    for node in graph.nodes:
        if node.op_type == "Widen" and node.attributes["dtype"] == BFLOAT16:
            forms.words[node.outputs[0]] = node.inputs[0]
        elif node not in able:
            forms.add(node, set())
        elif able[node].op_type == "Elementwise":
            forms.add_formula(able[node], node.outputs[0] not in wanted_wide)
        elif node.op_type in _COMPUTING:
            words = {i for i, name in enumerate(node.inputs) if _is_bfloat16(graph, name)}
            forms.add(replace(node, attributes=node.attributes | {"words": words}), words)
        else:
            forms.add_move(node)
    forms.graph.outputs = list(map(forms.as_made, graph.outputs))
    return prune(forms.graph)


def _is_bfloat16(graph: Graph, name: str) -> bool:
    return isinstance(type_ := graph.types.get(name), TensorType) and type_.dtype == BFLOAT16


def _read(node: Node) -> list[str]:
    return [name for i, name in enumerate(node.inputs) if i not in operator_of(node).shape_only]


def _for_words(node: Node, graph: Graph) -> Node | None:
    """The node in a form that can take words, if it has one."""
    operator, gives = operator_of(node), _is_bfloat16(graph, node.outputs[0])
    if operator.elementwise:
        concerned = gives or any(_is_bfloat16(graph, name) for name in node.inputs)
        return as_formula(node, graph) if concerned else None
    if node.op_type in _COMPUTING:
        others = (graph.tensor(x).dtype for x in node.inputs if x and not _is_bfloat16(graph, x))
        return node if gives and all(dtype.kind != "f" for dtype in others) else None
    return node if gives and operator.moves else None


class _Forms:
    """Builds the new graph. A value keeps its name in the form in which it is made."""

    def __init__(self, graph: Graph) -> None:
        self._given, self.graph = graph, graph.with_nodes([])
        self.words: dict[str, str] = {}  # of the values that are made as words
        self._copies: dict[str, str] = {}  # in the other form
        self._make_words(graph.inputs)

    def as_made(self, name: str) -> str:
        return self.words.get(name, name)

    def add(self, node: Node, words: set[int]) -> None:
        """With these inputs as words; if there are any, its results are words too."""
        measured = operator_of(node).shape_only
        inputs = tuple(
            self.as_made(name) if i in measured else self._in_form(name, i in words, node)
            for i, name in enumerate(node.inputs)
        )
        self.graph.nodes.append(replace(node, inputs=inputs))
        self._make_words(node.outputs if words else ())

    def add_move(self, node: Node) -> None:
        moves = operator_of(node).moves
        moved = {i: name for i, name in enumerate(node.inputs) if i in moves}
        free = all(name in self.graph.constants for name in moved.values())
        self.add(node, set(moved) if free or self.words.keys() & moved.values() else set())

    def add_formula(self, node: Node, gives_words: bool) -> None:
        formula, inputs, operands = node.attributes["formula"], [], []
        for name, dtype in zip(node.inputs, formula.inputs, strict=True):
            inputs.append(term := Term(WORDS if name in self.words else dtype))
            operands.append(from_words(term) if name in self.words else term)
        result = formula.applied(operands)
        if gives_words and _is_bfloat16(self._given, node.outputs[0]):
            result = to_words(result)
            self._make_words(node.outputs)
        attributes = node.attributes | {"formula": Formula.of(inputs, result)}
        names = tuple(map(self.as_made, node.inputs))
        self.graph.nodes.append(replace(node, inputs=names, attributes=attributes))

    def _make_words(self, names: tuple[str, ...] | list[str]) -> None:
        for name in names:
            if _is_bfloat16(self._given, name):
                self.words[name], self.graph.types[name] = name, self._type(name, WORDS)

    def _type(self, name: str, dtype: np.dtype) -> TensorType:
        return TensorType(dtype, self._given.tensor(name).shape)

    def _in_form(self, name: str, words: bool, reader: Node) -> str:
        if words == (name in self.words):
            return self.as_made(name)
        if name not in self._copies:
            copy = self.graph.add_value(name, self._type(name, WORDS if words else BFLOAT16))
            self._copies[name] = copy
            if (constant := self.graph.constants.get(name)) is not None:
                self.graph.constants[copy] = frozen(constant.astype(BFLOAT16).view(WORDS))
            else:
                x = Term(FLOAT32 if words else WORDS)
                formula = Formula.of([x], to_words(x) if words else from_words(x))
                step = (self.as_made(name),), (copy,), {"formula": formula, "spare": ()}
                self.graph.nodes.append(Node("Elementwise", *step, origins=reader.origins))
        return self._copies[name]
