"""The typed graph that importers produce and passes rewrite."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.symbols import Atom, Dim, symbols_in
from gpurt.types import Shape, TensorType, Type

ML = "ai.onnx.ml"
INTERNAL = "gpurt"  # the domain of the operators that lowerings and fusions emit

_serial = itertools.count()


@dataclass(frozen=True, eq=False)
class Node:
    """One operator call. An omitted input or output is named ""."""

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = INTERNAL
    version: int = 1  # the opset that introduced this behaviour of the operator
    origins: tuple[str, ...] = ()  # the model's nodes that this one stands for, the main one first

    @property
    def label(self) -> str:
        """How messages name the node."""
        return self.origins[0] if self.origins else self.op_type

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}


@dataclass(eq=False)
class Graph:
    """Nodes in the order they can run. Value names are unique, across subgraphs too.

    A subgraph is closed: the outer values that it reads are its last inputs, and also the last
    inputs of the node that holds it, whose `captures` attribute counts them.

    Types are inferred from the inputs and constants, never taken from what the model declares. They
    hold in every run in which the `assumptions` do. Constants are read-only, in storage dtypes.
    """

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, np.ndarray]
    types: dict[str, Type]
    assumptions: frozenset[Dim] = frozenset()  # lengths that are taken to be positive

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """A copy to rewrite: adding values to it leaves this graph as it is."""
        constants, types = dict(self.constants), dict(self.types)
        return replace(self, nodes=list(nodes), constants=constants, types=types)

    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def consumers(self) -> defaultdict[str, list[Node]]:
        """The nodes that read each value, once for each time that they read it."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in filter(None, node.inputs):
                readers[name].append(node)
        return readers

    def free_names(self) -> list[str]:
        """The values of an outer graph that a subgraph reads, before it is closed."""
        local = {"", *self.inputs, *self.producers(), *self.constants}
        used = [*(name for node in self.nodes for name in node.inputs), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in local]

    def tensor(self, name: str) -> TensorType:
        """The type of a value that must be a tensor."""
        type_ = self.types[name]
        if not isinstance(type_, TensorType):
            raise ModelError(f"'{name}' is a {type_}, expected a tensor")
        return type_

    def types_of(self, names: Sequence[str]) -> list[Type | None]:
        return [self.types[name] if name else None for name in names]

    def input_shapes(self) -> list[Shape | None]:
        """Each symbol in these is one axis of one input, so a run knows it from the start."""
        return [getattr(self.types[name], "shape", None) for name in self.inputs]

    def input_symbols(self) -> frozenset[Atom]:
        return symbols_in(dim for shape in self.input_shapes() for dim in shape or ())

    def add_value(self, hint: str, type_: Type) -> str:
        """Declare a new value and return its name."""
        name = fresh_name(hint)
        self.types[name] = type_
        return name

    def add_constant(self, hint: str, array: np.ndarray) -> str:
        name = self.add_value(hint, TensorType.of(array))
        self.constants[name] = frozen(dtypes.widen(array))
        return name


def fresh_name(hint: str) -> str:
    return f"{hint}~{next(_serial)}"


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, which can be shared between runs."""
    view = array.view()
    view.flags.writeable = False
    return view
