"""From a file to a validated graph. Protobuf and flatbuffers stop here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpurt.errors import DATA_ERRORS, Error, ModelError
from gpurt.importers.circle import import_circle, is_circle
from gpurt.importers.model import Model
from gpurt.importers.native import libraries
from gpurt.importers.onnx import import_onnx
from gpurt.importers.source import Source

__all__ = ["Model", "Source", "blaming", "load"]


def load(source: Source) -> Model:
    with blaming(source):
        if len(source.parts) > 1:
            return import_onnx(source.parts, source.folders)
        if is_circle(source.content):
            return import_circle(source.content)
        if estimator := libraries.read(source.content):
            from gpurt.importers.native.lowering import for_session

            return for_session(estimator)
        return import_onnx(source.parts, source.folders)


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Every refusal starts with the file's name."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{source.name}: {error}") from error
    except (MemoryError, *DATA_ERRORS) as error:
        raise ModelError(f"{source.name}: the model is damaged: {error}") from error
