"""Read and write models as onnxruntime's options ask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, numpy_helper

from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.importers.onnx.tensors import TensorReader
from gpurt.importers.source import ModelLike, Source
from gpurt.options import SessionOptions
from gpurt.ort.errors import InvalidGraph, InvalidProtobuf, NoSuchFile
from gpurt.ort.values import OrtValue

_DATA_FILE = "session.optimized_model_external_initializers_file_name"


def read(model: ModelLike, initializers: Mapping[str, OrtValue]) -> Source:
    """The model, with these values in place of its initializers of the same names."""
    try:
        source = Source.read(model)
    except ModelError as error:
        raise NoSuchFile(str(error)) from error
    if not initializers or (proto := _parsed(source)) is None:
        return source
    for tensor in proto.graph.initializer:
        if (value := initializers.get(tensor.name)) is not None:
            given = numpy_helper.from_array(value.numpy(), tensor.name)
            if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
                raise InputError(f"initializer '{tensor.name}' has another type or shape")
            tensor.CopyFrom(given)
    return replace(source, parts=Source.read(proto).parts)


def refusal(source: Source, error: ModelError) -> ModelError:
    """The kind of error that onnxruntime's clients expect from a model that does not load."""
    return (InvalidProtobuf if _parsed(source) is None else InvalidGraph)(str(error))


def save(source: Source, options: SessionOptions) -> None:
    """Write the model to `optimized_model_filepath` as it is, since every load optimises it anew.

    onnxruntime's quantiser and transformer optimiser go on from that file.
    """
    path = Path(options.optimized_model_filepath)
    if path.suffix == ".ort":
        raise UnsupportedError(f"{path}: gpurt does not write onnxruntime's own format")
    proto, reader = _parsed(source), TensorReader(source.folders)
    external = list(_external_tensors(proto)) if proto else []
    for tensor in external:
        tensor.CopyFrom(numpy_helper.from_array(reader.dense(tensor), tensor.name))
    try:
        if proto and (external or _DATA_FILE in options._entries):
            data = Path(options._entries.get(_DATA_FILE, f"{path.name}.data")).name
            path.with_name(data).unlink(missing_ok=True)  # onnx would add to it
            onnx.save_model(proto, path, "protobuf", save_as_external_data=True, location=data)
        else:
            path.write_bytes(source.content)
    except OSError as error:
        raise InputError(f"optimized_model_filepath cannot be written: {error}") from error


def _parsed(source: Source) -> onnx.ModelProto | None:
    try:
        return onnx.ModelProto.FromString(source.content)
    except DecodeError:
        return None


def _external_tensors(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(item)
