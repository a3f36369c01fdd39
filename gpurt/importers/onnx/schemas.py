"""Check one node's inputs and work out its output types, mostly by ONNX's own rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.importers.onnx import type_protos
from gpurt.types import TensorType, Type, describe, without_shapes

_SHAPE_LIKE = 64  # a longer constant cannot be a shape, so inference does not need its values
REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError)
_Option = OpSchema.FormalParameterOption
_OMISSIBLE = {"input": [_Option.Optional], "output": [_Option.Optional, _Option.Variadic]}


def check_node(node: NodeProto, schema: OpSchema) -> None:
    """Refuse what ONNX's inference would crash on or misread."""
    _check_arity(node, schema)
    for attribute in node.attribute:
        if attribute.name == "num_outputs" and attribute.i != len(node.output):
            raise ModelError(f"num_outputs is {attribute.i}, but it has {len(node.output)} outputs")
        if attribute.name == "keepdims" and attribute.i not in (0, 1):
            raise ModelError(f"keepdims is {attribute.i}, expected 0 or 1")


def _check_arity(node: NodeProto, schema: OpSchema) -> None:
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


def infer_outputs(
    node: NodeProto,
    schema: OpSchema,
    opsets: Mapping[str, int],
    types: Sequence[Type | None],
    values: Sequence[np.ndarray | None],
) -> list[Type | None]:
    """The type of each output, given each input's type and, if it is constant, its value."""
    known = {name: type_ for name, type_ in zip(node.input, types, strict=True) if type_}
    data = {
        name: numpy_helper.from_array(value)
        for name, value in zip(node.input, values, strict=True)
        if value is not None and value.size <= _SHAPE_LIKE and _is_plain(known[name])
    }
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]

    def infer(inputs: Mapping[str, Type], data: dict[str, onnx.TensorProto]) -> list[Type | None]:
        protos = {name: type_protos.to_proto(type_) for name, type_ in inputs.items()}
        found = onnx.shape_inference.infer_node_outputs(schema, node, protos, data, None, imports)
        return [type_protos.from_proto(found[n]) if n and n in found else None for n in node.output]

    try:
        outputs = infer(known, data)
    except (*REFUSALS, ValueError, IndexError):
        # Shapes that do not fit are an error only if the node runs: it may be in a dead branch.
        try:
            outputs = infer({name: without_shapes(type_) for name, type_ in known.items()}, {})
        except REFUSALS as error:
            found = ", ".join(describe(type_) for type_ in types if type_)
            raise ModelError(f"{error} (its inputs are {found})") from error
    return [type_ or _by_constraint(schema, i, types) for i, type_ in enumerate(outputs)]


def _is_plain(type_: Type) -> bool:
    return isinstance(type_, TensorType) and not dtypes.is_narrow(type_.dtype)


def _by_constraint(schema: OpSchema, output: int, types: Sequence[Type | None]) -> Type | None:
    """Where inference is silent, the type of an input that shares the output's constraint."""
    formal = schema.outputs[min(output, len(schema.outputs) - 1)]
    for candidate, type_ in zip(schema.inputs, types, strict=False):
        if type_ and candidate.type_str == formal.type_str:
            return without_shapes(type_)
    return None
