"""From a file to a validated graph. Protobuf and flatbuffers stop here."""

from __future__ import annotations

from gpurt.errors import DATA_ERRORS, Error, ModelError
from gpurt.importers.circle import import_circle, is_circle
from gpurt.importers.model import Model
from gpurt.importers.onnx import import_onnx
from gpurt.importers.source import Source

__all__ = ["Model", "Source", "load"]


def load(source: Source) -> Model:
    """Import a model. Every refusal starts with the file's name."""
    try:
        if is_circle(source.content):
            return import_circle(source.content)
        return import_onnx(source.content, source.folders)
    except Error as error:
        raise type(error)(f"{source.name}: {error}") from error
    except (MemoryError, *DATA_ERRORS) as error:
        raise ModelError(f"{source.name}: the model is damaged: {error}") from error
