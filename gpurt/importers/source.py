"""A model's bytes, and where they came from."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from gpurt.errors import InputError, ModelError
from gpurt.importers.native import libraries, snapshot
from gpurt.importers.onnx import outline

ModelLike = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


@dataclass(frozen=True, eq=False)
class Source:
    parts: Sequence[outline.Part]  # the weights of a graph are views of these
    name: str = "model"  # for messages
    # Where external data may lie: the file's folder, then that of the file that it links to.
    folders: tuple[Path, ...] = ()

    @property
    def content(self) -> bytes:
        """The whole file. Of a large ONNX model, this is a copy."""
        return b"".join(part.original for part in self.parts)  # type: ignore[misc]

    @classmethod
    def of_bytes(cls, content: bytes, name: str = "model", folders: Sequence[Path] = ()) -> Source:
        return cls(outline.split(io.BytesIO(content)), name, tuple(folders))

    @classmethod
    def read(cls, model: ModelLike) -> Source:
        if isinstance(model, bytes | bytearray | memoryview):
            return cls.of_bytes(bytes(model))
        if isinstance(model, onnx.ModelProto):
            try:
                return cls.of_bytes(model.SerializeToString())
            except (EncodeError, ValueError) as error:
                hint = "past 2 GB, save it with external data and pass the path"
                raise ModelError(f"the model cannot be serialised ({error}); {hint}") from error
        if not isinstance(model, str | os.PathLike):
            kind = type(model).__name__
            hint = "; a fitted model goes in a Predictor" if hasattr(model, "predict") else ""
            raise InputError(f"the model is a {kind}, expected a path, bytes or a ModelProto{hint}")
        path = Path(model)
        try:
            with path.open("rb") as file:
                parts = outline.split(file if file.seekable() else io.BytesIO(file.read()))
            return cls(parts, str(path), (path.parent.resolve(), path.resolve().parent))
        except (OSError, ValueError) as error:
            raise ModelError(f"{path}: {getattr(error, 'strerror', error)}") from error

    @classmethod
    def of_fitted(cls, model: object) -> Source:
        return cls.of_bytes(snapshot.dumps(model, libraries.describe), type(model).__name__)
