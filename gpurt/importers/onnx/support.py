"""Decide whether each of a model's operators can be run, before any work is spent on it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import AttributeProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from gpurt import limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.onnx import functions
from gpurt.importers.onnx.functions import FunctionKey, domain_of, opsets_of
from gpurt.importers.onnx.tensors import require_text
from gpurt.ops import registry

DEFAULT_OPSET = 13  # for the standard operators of a model that imports only `ai.onnx.ml`
_EXTENDED_DOMAINS = "", "com.microsoft"  # where onnxruntime has operators that ONNX does not


@functools.lru_cache(maxsize=4096)
def resolve(domain: str, op_type: str, opset: int) -> tuple[OpSchema | None, int]:
    """The operator's schema at this opset, if ONNX has one, and the version that it introduced."""
    require_text(f"the name of the operator {op_type!r}", op_type)
    if not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None, opset
    schema = onnx.defs.get_schema(op_type, opset, domain)
    return schema, schema.since_version


def opset_for(domain: str, opsets: Mapping[str, int]) -> int:
    return opsets.get(domain, 1 if domain else DEFAULT_OPSET)


def refuse_unsupported(model: ModelProto, opsets: Mapping[str, int]) -> None:
    """Raise one error that lists every operator that cannot be run.

    This reads each function once, so it also finds at no cost those that would expand without end.
    """
    local, missing = functions.local_functions(model), set()
    sizes: dict[FunctionKey, int] = {}

    def expanded_size(
        nodes: Iterable[NodeProto], imported: Mapping[str, int], callers: tuple[FunctionKey, ...]
    ) -> int:
        size = 0
        for node in _with_subgraphs(nodes):
            key = domain, op_type, _ = domain_of(node.domain), node.op_type, node.overload
            if key in callers:
                raise ModelError(f"function '{op_type}' calls itself")
            if key in local and key not in sizes:
                if len(callers) >= limits.MAX_NESTING:
                    raise ModelError(f"functions are nested over {limits.MAX_NESTING} deep")
                inner = {**imported, **opsets_of(local[key].opset_import)}
                sizes[key] = expanded_size(local[key].node, inner, (*callers, key))
            opset = opset_for(domain, imported)
            if key not in local and not is_supported(domain, op_type, opset):
                missing.add(f"{op_type} ({domain or 'ai.onnx'} opset {opset})")
            size += 1 + sizes.get(key, 0)
        return size

    if expanded_size(model.graph.node, opsets, ()) > limits.MAX_NODES:
        raise ModelError(f"the model expands to over {limits.MAX_NODES:,} nodes")
    if missing:
        raise UnsupportedError(f"unsupported operators: {', '.join(sorted(missing))}")


def is_supported(domain: str, op_type: str, opset: int) -> bool:
    schema, version = resolve(domain, op_type, opset)
    operator = registry.find(domain, op_type, version)
    if schema is None:  # then the operator has to check its inputs and type its results itself
        stands_alone = operator is not None and bool(operator.lowering or operator.types)
        return stands_alone and domain in _EXTENDED_DOMAINS
    is_constant = (domain, op_type) == ("", "Constant")
    return operator is not None or is_constant or functions.has_body(schema)


def _with_subgraphs(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _with_subgraphs(attribute.g.node)
