"""Find the body of a function, the model's own or a schema's, and fill in its attributes."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto
from onnx.defs import OpSchema

from gpurt.importers.onnx import schemas, type_protos
from gpurt.types import Type

FunctionKey = tuple[str, str, str]  # domain, name and overload


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else str(name)  # protobuf gives bytes if it is not UTF-8


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version for each domain; the highest, where a converter has repeated one."""
    return dict(sorted((domain_of(entry.domain), entry.version) for entry in imports))


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def has_body(schema: OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def schema_body(
    schema: OpSchema, node: NodeProto, opset: int, types: Sequence[Type | None]
) -> FunctionProto | None:
    """The body that defines this node, or None if ONNX cannot build one for it."""
    dependent = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = sorted({*schema.function_opset_versions, *dependent})  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= opset), default=versions[0])
    if version in dependent:
        protos = [type_protos.to_proto(t) if t else TypeProto() for t in types]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            body = build(version, node.SerializeToString(), [p.SerializeToString() for p in protos])
        except schemas.REFUSALS:
            return None
    else:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    return FunctionProto.FromString(body) if body else None


def with_arguments(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    """The node of a function body, with references to the caller's attributes filled in."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    filled = copy.deepcopy(node)
    del filled.attribute[:]
    for attribute in node.attribute:
        value = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if value is not None:
            filled.attribute.append(value)
            filled.attribute[-1].name = attribute.name
    return filled


def without_omitted(node: NodeProto, inputs: Sequence[str]) -> NodeProto:
    """The node, with "" for each input that its function's caller leaves out.

    ONNX's inference and function builders go by which inputs have a name.
    """
    names = [actual and formal for formal, actual in zip(node.input, inputs, strict=True)]
    if names == node.input:
        return node
    cleared = copy.deepcopy(node)
    cleared.input[:] = names
    return cleared
