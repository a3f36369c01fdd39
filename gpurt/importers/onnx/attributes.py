"""Decode a node's attributes to typed values, with its schema's defaults."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from gpurt.errors import ModelError, UnsupportedError
from gpurt.graph import ML, frozen
from gpurt.importers.onnx import type_protos
from gpurt.importers.onnx.tensors import TensorReader, strings

_KINDS = {"int": "INT", "float": "FLOAT", "str": "STRING", "Ints": "INTS"}
_KINDS |= {"Sequence[float]": "FLOATS", "Sequence[str]": "STRINGS"}


def with_defaults(node: NodeProto, schema: OpSchema | None) -> dict[str, AttributeProto]:
    """The node's attributes, checked against its schema and completed from it."""
    given = {attribute.name: attribute for attribute in node.attribute}
    if schema is None:
        return given
    formals = _formals(schema)
    if unknown := [name for name in given if name not in formals]:
        raise ModelError(f"version {schema.since_version} has no attribute '{unknown[0]}'")
    for name, (kind, required, default) in formals.items():
        _check(given.get(name), name, kind, required)
        if name not in given and default.type:
            given[name] = default
    return given


@functools.lru_cache(1024)  # onnx builds all of this anew each time that it is asked
def _formals(schema: OpSchema) -> dict[str, tuple[str, bool, AttributeProto]]:
    formals: dict[str, Any] = schema.attributes
    return {name: (x.type.name, x.required, x.default_value) for name, x in formals.items()}


def check_against(functions: Iterable[Callable[..., Any]], given: Mapping[str, Any]) -> None:
    """An operator with no schema has the attributes that its functions annotate."""
    every = (p for f in functions for p in inspect.signature(f).parameters.values())
    every = (p for p in every if p.kind is p.KEYWORD_ONLY or p.default is not p.empty)
    formals = {p.name: p for p in every if p.annotation.removesuffix(" | None") in _KINDS}
    if unknown := sorted(given.keys() - formals.keys()):
        raise UnsupportedError(f"its attributes {unknown} are not supported")
    for name, formal in formals.items():
        kind = _KINDS[formal.annotation.removesuffix(" | None")]
        _check(given.get(name), name, kind, required=formal.default is formal.empty)


def _check(attribute: AttributeProto | None, name: str, kind: str, required: bool) -> None:
    if attribute is None and required:
        raise ModelError(f"attribute '{name}' is required")
    if attribute and (found := AttributeProto.AttributeType.Name(attribute.type)) != kind:
        raise ModelError(f"attribute '{name}' is {found}, expected {kind}")


def decode(attribute: AttributeProto, domain: str, reader: TensorReader) -> Any:
    """An int, float, str, array, type or tuple. A graph stays a proto for the importer.

    Lists become tuples, except in `ai.onnx.ml`, where they run to millions and become arrays.
    Tensors keep their own dtype, narrow or not.
    """
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode()
        case AttributeProto.INTS:
            return _list(np.array(attribute.ints, np.int64), domain)
        case AttributeProto.FLOATS:
            return _list(np.array(attribute.floats, np.float32), domain)
        case AttributeProto.STRINGS:
            return _list(strings(attribute.strings), domain)
        case AttributeProto.TENSOR:
            return frozen(reader.dense(attribute.t))
        case AttributeProto.SPARSE_TENSOR:
            return frozen(reader.sparse(attribute.sparse_tensor))
        case AttributeProto.TYPE_PROTO:
            return type_protos.from_proto(attribute.tp)
        case AttributeProto.GRAPH:
            return attribute.g
    raise ModelError(f"attribute '{attribute.name}' is of a kind that no operator takes")


def _list(array: np.ndarray, domain: str) -> Sequence[Any] | np.ndarray:
    return frozen(array) if domain == ML else tuple(array.tolist())


def constant_value(attributes: dict[str, Any]) -> np.ndarray:
    """The tensor that a `Constant` node with these decoded attributes yields."""
    if len(attributes) != 1:
        raise ModelError(f"expected exactly one value attribute, found {sorted(attributes)}")
    ((name, value),) = attributes.items()
    forms = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    return np.asarray(value, dtype=forms.get(name.removesuffix("s")))
