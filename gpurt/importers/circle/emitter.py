"""Write ONNX nodes, inferring the type and shape of each result on the way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.importers.circle import folding
from gpurt.importers.circle.network import MAX_RANK
from gpurt.importers.circle.values import Value, common_layout
from gpurt.importers.onnx import type_protos
from gpurt.types import TensorType

OPSET = 23
_IMPORTS = [helper.make_opsetid("", OPSET)]
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError)

# A list is an int64 vector; a number takes the dtype of the node's last `Value`; None is omitted.
Operand = Value | np.ndarray | list[int] | float | None


class Emitter:
    """Builds one ONNX model. Nodes are named `label`, so that later errors say whose they are."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.model = onnx.ModelProto(ir_version=11, opset_import=_IMPORTS)
        self.label = ""
        self._graph = self.model.graph
        self._reserved, self._serial = set(reserved), itertools.count()
        self._realised: dict[Value, str] = {}

    def op(
        self, op_type: str, *operands: Operand, rank: int | None = None, **attributes: Any
    ) -> Value:
        """The result of one node. `rank` is for where only the run can tell its shape."""
        inputs = _values(operands)
        folded = folding.fold(op_type, inputs, attributes)
        return folded or self._emit(op_type, inputs, 1, rank, attributes)[0]

    def ops(
        self,
        count: int,
        op_type: str,
        *operands: Operand,
        rank: int | None = None,
        **attributes: Any,
    ) -> list[Value]:
        """The results of a node that has several."""
        return self._emit(op_type, _values(operands), count, rank, attributes)

    def map(self, op_type: str, *operands: Operand, **attributes: Any) -> Value:
        """An elementwise node, computed in whichever layout its inputs already have."""
        inputs = _values(operands)
        layout = common_layout([x for x in inputs if x])
        if layout == tuple(sorted(layout)):
            return self.op(op_type, *inputs, **attributes)
        stored = [
            self.with_rank(x, len(layout)).stored_as(layout) if x and x.rank else x for x in inputs
        ]
        return self.op(op_type, *stored, **attributes).transposed(layout)

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        if x.is_constant and (x.dtype.kind != "f" or np.can_cast(x.dtype, dtype)):
            return Value.constant(x.array.astype(dtype))
        return self.map("Cast", x, to=dtypes.to_onnx(np.dtype(dtype)))

    def with_rank(self, x: Value, rank: int) -> Value:
        """`x` with leading axes of length 1, as broadcasting would add them."""
        if x.rank == rank:
            return x
        axes = list(range(rank - x.rank))
        if x.is_constant:
            return Value.constant(np.expand_dims(x.array, axes))
        return self.op("Unsqueeze", x, axes)

    def reshape(self, x: Value, shape: Value | list[int], rank: int | None = None) -> Value:
        return self.op("Reshape", x, shape, rank=rank, allowzero=1)

    def vector(self, x: Value) -> Value:
        """The elements of `x` as the int64 vector that ONNX wants for shapes and axes."""
        return self.cast(x if x.rank == 1 else self.reshape(x, [-1]), np.int64)

    def lengths(self, x: Value, axes: Iterable[int] | None = None) -> Value:
        """The lengths of some axes of `x`, by default all, as an int64 vector."""
        places = list(x.layout) if axes is None else [x.layout[axis] for axis in axes]
        known = [x.storage.shape[place] for place in places]
        if None not in known:
            return Value.constant(np.array(known, np.int64))
        shape = self.op("Shape", x.stored())
        return shape if places == list(range(x.rank)) else self.op("Gather", shape, places)

    def scan(
        self, step: Callable[..., Sequence[Value]], states: Sequence[Value], sequence: Value
    ) -> Value:
        """Apply `step(*states, item) -> states` along axis 0, and stack each first state."""
        names = [self._realise(value) for value in (*states, sequence)]
        formals = [Value.named(self._fresh(), x.dtype, x.shape) for x in states]
        formals.append(Value.named(self._fresh(), sequence.dtype, sequence.shape[1:]))
        outer = self._graph, self._realised
        self._graph = body = onnx.GraphProto(name="step")
        self._realised = dict(self._realised)
        body.input.extend(map(self._describe, formals))
        results = step(*formals)
        body.output.extend(self._describe(self.op("Identity", x)) for x in (*results, results[0]))
        self._graph, self._realised = outer
        outputs = [self._fresh() for _ in body.output]
        self._add("Scan", names, outputs, body=body, num_scan_inputs=1)
        return Value.named(outputs[-1], results[0].dtype, (sequence.shape[0], *results[0].shape))

    def publish(self, name: str, value: Value) -> None:
        """Give a value one of the reserved names. It costs nothing unless a run asks for it."""
        if value.is_permuted and not value.is_constant and value not in self._realised:
            self._add("Transpose", [value.storage.name], [name], perm=value.layout)
            self._realised[value] = name
        else:
            self._add("Identity", [self._realise(value)], [name])

    def _emit(
        self,
        op_type: str,
        inputs: list[Value | None],
        count: int,
        rank: int | None,
        attributes: dict[str, Any],
    ) -> list[Value]:
        names = [self._realise(x) if x else "" for x in inputs]
        node = self._add(op_type, names, [self._fresh() for _ in range(count)], **attributes)
        given = {name: x for name, x in zip(names, inputs, strict=True) if x}
        results = []
        for name, type_ in zip(node.output, _infer(node, given), strict=True):
            shape = (None,) * rank if type_.shape is None and rank is not None else type_.shape
            if shape is None or len(shape) > MAX_RANK:
                raise ModelError(f"its result must have a known rank of at most {MAX_RANK}")
            lengths = tuple(n if isinstance(n, int) else None for n in shape)
            results.append(Value.named(name, type_.dtype, lengths))
        return results

    def _realise(self, value: Value) -> str:
        """The name of an ONNX value that holds `value` in its own order of axes."""
        if not value.is_constant and not value.is_permuted:
            return value.storage.name
        if value not in self._realised:
            self._realised[value] = name = self._fresh()
            if value.is_constant:
                self.model.graph.initializer.append(numpy_helper.from_array(value.array, name))
            else:
                self._add("Transpose", [value.storage.name], [name], perm=value.layout)
        return self._realised[value]

    def _add(
        self, op_type: str, inputs: list[str], outputs: list[str], **attributes: Any
    ) -> onnx.NodeProto:
        node = helper.make_node(op_type, inputs, outputs, self.label, **attributes)
        self._graph.node.append(node)
        return node

    def _describe(self, value: Value) -> onnx.ValueInfoProto:
        return helper.make_value_info(self._realise(value), _type_proto(value))

    def _fresh(self) -> str:
        names = (f"%{serial}" for serial in self._serial)
        return next(name for name in names if name not in self._reserved)


def _values(operands: Sequence[Operand]) -> list[Value | None]:
    dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Value)), None)

    def convert(x: Operand) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        if isinstance(x, np.ndarray):
            return Value.constant(x)
        return Value.constant(np.array(x, np.int64 if isinstance(x, list) else dtype))

    return list(map(convert, operands))


def _type_proto(value: Value) -> onnx.TypeProto:
    return type_protos.to_proto(TensorType(value.dtype, value.shape))


def _infer(node: onnx.NodeProto, inputs: dict[str, Value]) -> list[TensorType]:
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    types = {name: _type_proto(x) for name, x in inputs.items()}
    data = {
        name: numpy_helper.from_array(x.array)
        for name, x in inputs.items()
        if folding.is_shape_like(x)
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, _IMPORTS)
    except _REFUSALS as error:
        raise ModelError(f"its inputs do not fit: {error}") from error
    results = [type_protos.from_proto(found[name]) for name in node.output]
    return [type_ for type_ in results if isinstance(type_, TensorType)]
