"""From a flatbuffer to a `Network`. Nothing verifies a flatbuffer, so every index is checked."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from circle_schema import circle
from flatbuffers.number_types import Uint32Flags

from gpurt.errors import DATA_ERRORS, ModelError, UnsupportedError
from gpurt.importers.circle import weights
from gpurt.importers.circle.network import CIRCLE, MAX_RANK, Network, Operator, Quantisation, Tensor

T = TypeVar("T")


def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if name.isupper()}


_OPERATOR_NAMES = _names(circle.BuiltinOperator.BuiltinOperator)
_TYPE_NAMES = _names(circle.TensorType.TensorType)

# An operator's options are in the table that bears its name, apart from these.
_OPTIONS = {name.upper(): name for name in vars(circle.BuiltinOptions.BuiltinOptions)}
_OTHER_OPTIONS = (
    {"L2_NORMALIZATION": "L2NormOptions", "MEAN": "ReducerOptions", "SUM": "ReducerOptions"}
    | {f"REDUCE_{kind}": "ReducerOptions" for kind in ("ALL", "ANY", "MAX", "MIN", "PROD")}
    | {f"{kind}_POOL_2D": "Pool2DOptions" for kind in ("AVERAGE", "L2", "MAX")}
)

# Where the two schemas have parted ways, circle-schema misreads or overlooks what TFLite writes.
_TFLITE_TYPE_NAMES = {code: name for code, name in _TYPE_NAMES.items() if code >= 0} | {
    19: "INT2",
    20: "TFLite's UINT4",
    21: "FLOAT8",
    22: "FLOAT8",
}
_TFLITE_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}
_CIRCLE_DETAILS = {1: "custom", 2: "MX", 3: "blockwise"}
_EXTERNAL_BUFFER, _QUANT_SPEC = 24, 14  # vtable offsets, in Tensor and FullyConnectedOptions


class _Bytes(np.ndarray):
    """A file's bytes. A slice past their end, as of a string that is cut short, is an error."""

    def __getitem__(self, span: Any) -> Any:
        if span.stop > len(self):
            raise IndexError(f"it refers to byte {span.stop} of {len(self)}")
        return np.asarray(self)[span]


def read(content: bytes) -> Network:
    try:
        return _Reader(content).network()
    except (struct.error, TypeError, *DATA_ERRORS) as error:
        if isinstance(error, TypeError) and "bad number" not in str(error):
            raise  # flatbuffers says that of an offset outside the file; any other is our bug
        kind = "Circle" if content[4:8] == CIRCLE else "TFLite"
        raise ModelError(f"the {kind} file is cut short or damaged ({error})") from error


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._bytes = np.frombuffer(content, np.uint8).view(_Bytes)
        self._in_circle = content[4:8] == CIRCLE
        self._model = model = circle.Model.Model.GetRootAs(self._bytes)
        self._buffers = list(map(self._buffer, self._tables(model, "Buffers")))
        self._codes = list(map(_operator_name, self._tables(model, "OperatorCodes")))

    def network(self) -> Network:
        model, listed = self._model, self._tables(self._model, "SignatureDefs")
        # The default signature, else the first, else None.
        signature = min(listed, key=lambda s: s.SignatureKey() != b"serving_default", default=None)
        index = signature.SubgraphIndex() if signature else 0
        graph = model.Subgraphs(_item(range(model.SubgraphsLength()), index, "subgraph"))
        tensors = list(map(self._tensor, self._tables(graph, "Tensors")))
        tables = self._tables(graph, "Operators")
        operators = [self._operator(table, i, tensors) for i, table in enumerate(tables)]

        def by_tensor_name(indices: Any) -> list[tuple[str, Tensor]]:
            found = [(i, _item(tensors, i, "tensor")) for i in _ints(indices)]
            return [(tensor.name or f"tensor_{i}", tensor) for i, tensor in found]

        def by_alias(entry: Any) -> tuple[str, Tensor]:
            tensor = _item(tensors, entry.TensorIndex(), "tensor")
            return _text(entry.Name()) or tensor.name, tensor

        inputs = by_tensor_name(graph.InputsAsNumpy())
        outputs = by_tensor_name(graph.OutputsAsNumpy())
        if signature:
            named = list(map(by_alias, self._tables(signature, "Inputs")))
            covered = {tensor for _, tensor in named}
            inputs = named + [pair for pair in inputs if pair[1] not in covered]
            outputs = list(map(by_alias, self._tables(signature, "Outputs"))) or outputs
        name = _text(graph.Name()) or "main"
        return Network(name, _text(model.Description()), inputs, outputs, operators)

    def _tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        if 4 * count > len(self._bytes):
            raise ValueError(f"a list claims {count} entries")
        return map(getattr(owner, field), range(count))

    def _buffer(self, table: Any) -> np.ndarray:
        if (offset := table.Offset()) > 1:  # past 2 GB, weights follow the flatbuffer
            return self._bytes[offset : offset + table.Size()]
        return _array(table.DataAsNumpy())

    def _tensor(self, table: Any) -> Tensor:
        name, stored = _text(table.Name()), _shape(table.ShapeAsNumpy())
        declared = _shape(table.ShapeSignatureAsNumpy())
        shape = tuple(n if n >= 0 else None for n in declared or stored)
        try:
            kind = self._type_name(table)
            dtype, data = weights.DTYPES[kind], None
            # Buffer 0 is the empty one, even in a file that lists no buffers.
            buffer = _item(self._buffers or [_array(0)], table.Buffer(), "buffer")
            if buffer.size or 0 in stored:
                data = weights.decode(buffer, kind, stored, table.Sparsity())
            quantisation = self._quantisation(table.Quantization(), dtype, stored)
        except UnsupportedError as error:
            return Tensor(name, np.dtype(np.void), shape, refusal=str(error))
        except ModelError as error:
            raise ModelError(f"tensor '{name}' of shape {list(stored)}: {error}") from error
        return Tensor(name, dtype, shape, data, quantisation, table.IsVariable())

    def _type_name(self, table: Any) -> str:
        """The name of a tensor's type, if both it and the way it is stored are supported."""
        if self._in_circle and table.CompressionType():
            raise UnsupportedError("compression")
        if not self._in_circle and table._tab.GetSlot(_EXTERNAL_BUFFER, 0, Uint32Flags):
            raise UnsupportedError("an external buffer (external_buffer)")
        names = _TYPE_NAMES if self._in_circle else _TFLITE_TYPE_NAMES
        name = names.get(table.Type(), str(table.Type()))
        if name not in weights.DTYPES:
            raise UnsupportedError(f"the type {name}")
        return name

    def _quantisation(
        self, table: Any, dtype: np.dtype, shape: tuple[int, ...]
    ) -> Quantisation | None:
        if table is None:
            return None
        if details := table.DetailsType():
            names = _CIRCLE_DETAILS if self._in_circle else _TFLITE_DETAILS
            raise UnsupportedError(f"{names.get(details, 'an unknown')} quantisation")
        scale, zero_point = _array(table.ScaleAsNumpy()), _array(table.ZeroPointAsNumpy())
        if dtype.kind not in "iu" or not scale.any():  # calibration leaves such tables behind
            return None
        return weights.quantisation(scale, zero_point, table.QuantizedDimension(), dtype, shape)

    def _operator(self, table: Any, position: int, tensors: list[Tensor]) -> Operator:
        name = _item(self._codes, table.OpcodeIndex(), "operator code")
        read, written = _ints(table.InputsAsNumpy()), _ints(table.OutputsAsNumpy())
        inputs = tuple(None if i == -1 else _item(tensors, i, "tensor") for i in read)
        outputs = tuple(_item(tensors, i, "tensor") for i in written)
        raw = table.BuiltinOptions()
        options = _options(name, table.BuiltinOptionsType(), raw)
        unseen = name == "FULLY_CONNECTED" and raw and raw.Offset(_QUANT_SPEC)
        refusal = "quant_spec" if unseen else ""
        return Operator(name, position, inputs, outputs, options, self._in_circle, refusal)


def _operator_name(table: Any) -> str:
    # TFLite takes the larger of the two fields, which would turn Circle's negative codes into ADD.
    code = table.DeprecatedBuiltinCode()
    if code in (0, 127):
        code = table.BuiltinCode()
    name = _OPERATOR_NAMES.get(code, f"operator code {code}")
    return f"custom operator '{_text(table.CustomCode())}'" if name == "CUSTOM" else name


def _options(operator: str, code: int, table: Any) -> Any:
    """The operator's options: the defaults, if the file has none or has those of another."""
    given = circle.BuiltinOptions.BuiltinOptionsCreator(code, table)
    kind = _OTHER_OPTIONS.get(operator) or _OPTIONS.get(f"{operator.replace('_', '')}OPTIONS")
    if kind is None or type(given).__name__ == f"{kind}T":
        return given
    return getattr(getattr(circle, kind), f"{kind}T")()


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise IndexError(f"it refers to {what} {index} of {len(items)}")
    return items[index]


def _array(vector: Any) -> np.ndarray:
    """The generated accessors give 0 for a vector that is absent."""
    return vector if isinstance(vector, np.ndarray) else np.empty(0, np.uint8)


def _ints(vector: Any) -> list[int]:
    return _array(vector).tolist()


def _shape(vector: Any) -> tuple[int, ...]:
    if (rank := _array(vector).size) > MAX_RANK:
        raise ValueError(f"a tensor has {rank} dimensions")
    return tuple(_ints(vector))


def _text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")
