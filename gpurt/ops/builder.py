"""The one way in which importers, lowerings and passes add to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.graph import INTERNAL, Graph, Node, frozen
from gpurt.ops import narrow
from gpurt.ops.inference import infer
from gpurt.ops.registry import versions_of
from gpurt.types import TensorType, Type

# A new tensor of this dtype, or of the first input's if None; or the name of a value to compute.
Result = np.dtype | str | None


class Builder:
    """Appends nodes, in the name of the model's nodes `origins`, and infers what they give."""

    def __init__(
        self, graph: Graph, origins: Sequence[str] = (), nodes: list[Node] | None = None
    ) -> None:
        self.graph, self.origins = graph, tuple(dict.fromkeys(origins))
        self.nodes = graph.nodes if nodes is None else nodes

    def standing_for(self, *nodes: Node) -> Builder:
        return Builder(self.graph, [name for node in nodes for name in node.origins], self.nodes)

    def tensor(self, name: str) -> TensorType:
        return self.graph.tensor(name)

    def constant(self, name: str, array: np.ndarray) -> None:
        """Define a value. Narrow weights stay as a file stores them, behind a `Widen` node."""
        self.graph.types[name] = TensorType.of(array)
        if (stored := narrow.as_stored(array)) is None:
            self.graph.constants[name] = frozen(dtypes.widen(array))
        else:
            self.emit("Widen", [self.graph.add_constant(name, stored)], name, dtype=array.dtype)

    def emit(
        self, op_type: str, inputs: Sequence[str], result: Result = None, /, **attributes: Any
    ) -> str:
        return self.emit_many(op_type, inputs, [result], **attributes)[0]

    def emit_many(
        self, op_type: str, inputs: Sequence[str], results: Sequence[Result], /, **attributes: Any
    ) -> tuple[str, ...]:
        """Add one of our own operators, or the newest version of a standard one."""
        domain = INTERNAL if versions_of(INTERNAL, op_type) else ""
        node = Node(op_type, (), (), attributes, domain, max(versions_of(domain, op_type)))
        return self.like(node, inputs, results)

    def like(self, node: Node, inputs: Sequence[str], results: Sequence[Result]) -> tuple[str, ...]:
        """Add the same operator as `node`, with the same attributes."""
        outputs, kept = list[str](), dict[str, Type]()
        for result in results:
            if not isinstance(result, str):
                dtype = self.tensor(inputs[0]).dtype if result is None else result
                result = self.graph.add_value(node.op_type.lower(), TensorType(dtype))
            elif result:
                kept[result] = self.graph.types[result]  # in the terms that its readers use
            outputs.append(result)
        self.add(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        self.graph.types.update(kept)
        return tuple(outputs)

    def add(self, node: Node) -> Exception | None:
        """Add a node whose outputs have their element types. This returns what `infer` does."""
        self.nodes.append(node := replace(node, origins=node.origins or self.origins))
        return infer(node, self.graph)
