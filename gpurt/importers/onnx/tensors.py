"""Decode tensors: inline, sparse, and in external files."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from gpurt import dtypes, limits
from gpurt.errors import DATA_ERRORS, ModelError
from gpurt.importers.onnx.outline import Part


class TensorReader:
    """Decodes one model's tensors. Each external file is mapped into memory once."""

    def __init__(self, folders: tuple[Path, ...], parts: Iterable[Part] = ()) -> None:
        self._folders = folders
        self._apart = {token: data for data, token in parts if isinstance(data, np.ndarray)}
        self._files: dict[str, np.ndarray] = {}

    def dense(self, tensor: TensorProto) -> np.ndarray:
        """The tensor in its own dtype, which may be a narrow one."""
        dtype, shape = dtypes.from_onnx(tensor.data_type), tuple(tensor.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError("a length is negative")
            if dtype == dtypes.STRING:
                return strings(tensor.string_data).reshape(shape)
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, dtype, shape)
            if (data := self._apart.get(tensor.raw_data)) is not None:
                return _from_bytes(data, dtype, shape)
            return _inline(tensor)
        except DATA_ERRORS as error:
            raise ModelError(f"tensor '{tensor.name}' of shape {list(shape)}: {error}") from error

    def sparse(self, tensor: SparseTensorProto) -> np.ndarray:
        """The tensor made dense."""
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        shape, size = tuple(tensor.dims), math.prod(tensor.dims)
        what = f"sparse tensor '{tensor.values.name}' of shape {list(shape)}"
        if size * values.itemsize > limits.MAX_LOAD_BYTES:
            raise ModelError(f"{what} would take over {limits.MAX_LOAD_BYTES >> 30} GB when dense")
        if indices.dtype.kind not in "iu":
            raise ModelError(f"{what} has indices of type {dtypes.name(indices.dtype)}")
        if values.ndim != 1 or indices.shape not in ((len(values),), (len(values), len(shape))):
            raise ModelError(f"{what} has {values.size} values but indices {list(indices.shape)}")
        if ((indices < 0) | (indices >= (size if indices.ndim == 1 else shape))).any():
            raise ModelError(f"{what} has an index out of range")
        dense = np.zeros(shape, values.dtype)
        if values.dtype == dtypes.STRING:
            dense[...] = ""
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), shape)
        dense.reshape(-1)[indices] = values
        return dense

    def _external(self, tensor: TensorProto, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        require_text(f"the location of tensor '{tensor.name}'", location)
        file = self._map(location)
        length = int(entries.get("length", len(file) - offset))
        if not 0 <= offset <= offset + length <= len(file):
            span = f"bytes {offset} to {offset + length}"
            raise ValueError(f"it is at {span} of '{location}', which has {len(file)} bytes")
        needed = -(-math.prod(shape) * dtypes.bits(dtype) // 8)
        if length < needed:
            raise ValueError(f"it needs {needed} bytes, but '{location}' holds {length} for it")
        return _from_bytes(file[offset : offset + needed], dtype, shape)

    def _map(self, location: str) -> np.ndarray:
        if location not in self._files:
            try:
                path = self._locate(location)
                empty = not path.stat().st_size  # such a file cannot be mapped
                mapped = np.empty(0, np.uint8) if empty else np.memmap(path, np.uint8, "r")
            except OSError as error:
                raise ModelError(f"external data '{location}': {error.strerror}") from error
            self._files[location] = np.asarray(mapped)
        return self._files[location]

    def _locate(self, location: str) -> Path:
        what = f"external data '{location}'"
        if not self._folders:
            raise ModelError(f"{what} can only be found when the model is opened by its path")
        either_style = PureWindowsPath(location)  # splits at both kinds of slash
        if either_style.anchor or ".." in either_style.parts:
            raise ModelError(f"{what} must be a relative path inside the model's folder")
        for folder in self._folders:
            if (folder / location).is_file():
                path = (folder / location).resolve()
                if not any(map(path.is_relative_to, self._folders)):
                    raise ModelError(f"{what} is a link that leads out of the model's folder")
                return path
        raise ModelError(f"{what} is missing from {self._folders[0]}")


def require_text(what: str, *names: str | bytes) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if bytes in map(type, names):
        raise ModelError(f"{what} is not UTF-8")


def strings(items: Sequence[bytes]) -> np.ndarray:
    """An object array of str. A fixed-width array would drop trailing NULs."""
    return np.fromiter(map(bytes.decode, items), object, len(items))


def _from_bytes(data: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if dtypes.bits(dtype) < 8:
        code = dtypes.to_onnx(dtype)
        return _inline(TensorProto(data_type=code, dims=shape, raw_data=data.tobytes()))
    return np.require(data.view(dtype).reshape(shape), requirements="A")


def _inline(tensor: TensorProto) -> np.ndarray:
    # onnx pads short packed data up to the declared shape, however large that is.
    if math.prod(tensor.dims) > 8 * tensor.ByteSize():
        raise ValueError("it has too little data")
    return numpy_helper.to_array(tensor)
