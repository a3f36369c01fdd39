"""What a lowering uses to emit nodes in the place of one of the model's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpurt.graph import Graph, Node
from gpurt.types import TensorType, Type


@dataclass
class Builder:
    """Appends internal nodes to `graph`, all in the name of the model's node `origin`."""

    graph: Graph
    origin: str

    def tensor(self, name: str) -> TensorType:
        return self.graph.tensor(name)

    def emit(self, op_type: str, inputs: list[str], type_: Type, **attributes: Any) -> str:
        """Add a node of one output, and return that output's name."""
        return self.emit_many(op_type, inputs, [type_], **attributes)[0]

    def emit_many(
        self, op_type: str, inputs: list[str], types: list[Type], **attributes: Any
    ) -> tuple[str, ...]:
        outputs = tuple(self.graph.add_value(op_type.lower(), type_) for type_ in types)
        node = Node(op_type, tuple(inputs), outputs, attributes, origins=(self.origin,))
        self.graph.nodes.append(node)
        return outputs
