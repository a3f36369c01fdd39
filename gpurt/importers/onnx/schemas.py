"""Check one node's inputs and work out its outputs' element types, by ONNX's own rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import NodeProto, helper
from onnx.defs import OpSchema

from gpurt.errors import ModelError
from gpurt.graph import Node
from gpurt.importers.onnx import attributes, type_protos
from gpurt.importers.onnx.tensors import TensorReader
from gpurt.types import Type, describe, with_shape

REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError)
_Option = OpSchema.FormalParameterOption
_OMISSIBLE = {"input": [_Option.Optional], "output": [_Option.Optional, _Option.Variadic]}


def check_node(node: NodeProto, schema: OpSchema) -> None:
    """Refuse what ONNX's inference would crash on or misread."""
    sides = (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    )
    for side, names, formals, least, most in sides:
        if not least <= len(names) <= most:
            bound = f"at least {least}" if len(names) < least else f"at most {most}"
            raise ModelError(f"it has {len(names)} {side}s, expected {bound}")
        for position, name in enumerate(names):
            formal = formals[min(position, len(formals) - 1)]
            if not name and formal.option not in _OMISSIBLE[side]:
                raise ModelError(f"its {side} '{formal.name}' is required")
    for attribute in node.attribute:
        if attribute.name == "num_outputs" and attribute.i != len(node.output):
            raise ModelError(f"num_outputs is {attribute.i}, but it has {len(node.output)} outputs")
        if attribute.name == "keepdims" and attribute.i not in (0, 1):
            raise ModelError(f"keepdims is {attribute.i}, expected 0 or 1")


class KnownTypes:
    """`output_types` for one model, whose layers ask the same few questions again and again."""

    def __init__(self) -> None:
        self._answers: dict[object, list[Type | None]] = {}

    def __call__(
        self,
        node: NodeProto,
        schema: OpSchema,
        opsets: Mapping[str, int],
        types: Sequence[Type | None],
    ) -> list[Type | None]:
        settings = [attribute.SerializeToString() for attribute in node.attribute]
        kinds = [type_ and with_shape(type_) for type_ in types]
        key = schema, *opsets.items(), *settings, *kinds, *map(bool, node.output)
        if key not in self._answers:
            self._answers[key] = output_types(node, schema, opsets, types)
        return self._answers[key]


def output_types(
    node: NodeProto, schema: OpSchema, opsets: Mapping[str, int], types: Sequence[Type | None]
) -> list[Type | None]:
    """ONNX is shown no shapes. It gets some wrong, and each operator has a rule of its own."""
    pairs = zip(node.input, types, strict=True)
    protos = {name: type_protos.to_proto(with_shape(type_)) for name, type_ in pairs if type_}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, protos, {}, None, imports)
    except REFUSALS as error:
        listed = ", ".join(describe(type_) for type_ in types if type_)
        raise ModelError(f"{error} (its inputs are {listed})") from error
    outputs = [type_protos.from_proto(found[n]) if n and n in found else None for n in node.output]
    return [type_ or _by_constraint(schema, i, types) for i, type_ in enumerate(outputs)]


def _by_constraint(schema: OpSchema, output: int, types: Sequence[Type | None]) -> Type | None:
    """Where inference is silent, the type of an input that shares the output's constraint."""
    formal = schema.outputs[min(output, len(schema.outputs) - 1)]
    for candidate, type_ in zip(schema.inputs, types, strict=False):
        if type_ and candidate.type_str == formal.type_str:
            return with_shape(type_)
    return None


def typed_node(
    op_type: str, opset: int, types: Sequence[Type | None], count: int, given: Mapping[str, Any]
) -> tuple[Node, list[Type | None]]:
    """For other formats: a standard node with its defaults, and the types of `count` outputs."""
    schema = onnx.defs.get_schema(op_type, opset)
    inputs = [f"x{i}" if type_ else "" for i, type_ in enumerate(types)]
    proto = helper.make_node(op_type, inputs, [f"y{i}" for i in range(count)], **given)
    check_node(proto, schema)
    completed = attributes.with_defaults(proto, schema)
    decoded = {name: attributes.decode(a, "", TensorReader(())) for name, a in completed.items()}
    node = Node(op_type, (), (), decoded, "", schema.since_version)
    return node, output_types(proto, schema, {"": opset}, types)
