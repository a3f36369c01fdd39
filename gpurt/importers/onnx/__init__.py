"""Parse an ONNX file and check what concerns the model as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from gpurt import dtypes, limits
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.model import NO_VERSION, Model, ModelMetadata
from gpurt.importers.onnx import type_protos
from gpurt.importers.onnx.functions import opsets_of
from gpurt.importers.onnx.nodes import GraphImporter
from gpurt.importers.onnx.outline import Part
from gpurt.importers.onnx.support import refuse_unsupported
from gpurt.importers.onnx.tensors import TensorReader
from gpurt.types import OptionalType, Type, element


def _parse(content: bytes) -> onnx.ModelProto:
    if not content:
        raise ModelError("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer, not the model; run `git lfs pull`")
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        causes = "it is cut short, damaged, nested too deep or of another format"
        raise ModelError(f"not a readable ONNX model: {causes} ({error})") from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError("not a whole ONNX model: it lacks its graph or its opset imports")
    return proto


def import_onnx(parts: Sequence[Part], folders: tuple[Path, ...]) -> Model:
    proto, reader = _parse(b"".join(part.outlined for part in parts)), TensorReader(folders, parts)
    opsets = opsets_of(proto.opset_import)
    for domain, (_, installed) in onnx.defs.C.schema_version_map().items():
        newest = min(installed, limits.NEWEST_OPSETS.get(domain, installed))
        if opsets.get(domain, 0) > newest:
            used = f"opset {opsets[domain]} of {domain or 'ai.onnx'}"
            raise UnsupportedError(f"it uses {used}; the newest known here is {newest}")
    refuse_unsupported(proto, opsets)

    importer = GraphImporter(proto, reader, double_scores=False)
    try:
        return _import(proto, importer)
    except ModelError:
        # `ai.onnx.ml` fixes scores as float, but skl2onnx builds float64 models as if they were
        # double throughout. A graph that does not type-check by the spec gets that reading.
        if not importer.narrowed_scores:
            raise
        return _import(proto, GraphImporter(proto, reader, double_scores=True))


def _import(proto: onnx.ModelProto, importer: GraphImporter) -> Model:
    graph, defaults = importer.import_main()
    declared = {}
    for output in proto.graph.output:
        found = graph.types[output.name]
        declared[output.name] = type_ = type_protos.from_proto(output.type) or found
        if _essence(type_) != _essence(found):
            raise ModelError(f"output '{output.name}' is declared {type_}, but is a {found}")
    metadata = ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=proto.graph.name,
        graph_description=proto.graph.doc_string,
        domain=proto.domain,
        description=proto.doc_string,
        version=proto.model_version if proto.HasField("model_version") else NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
    return Model(graph, defaults, declared, metadata)


def _essence(type_: Type) -> object:
    """What a declaration must get right. A present optional is its item."""
    if isinstance(type_, OptionalType):
        return _essence(type_.item)
    return type(type_), dtypes.name(element(type_))
