"""Add standard operators to the graph, on values whose transposes are put off."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.graph import Graph, fresh_name
from gpurt.importers.circle.network import MAX_RANK, Shape
from gpurt.importers.circle.values import Value, common_layout
from gpurt.importers.onnx.schemas import typed_node
from gpurt.ops.builder import Builder
from gpurt.ops.inference import as_array
from gpurt.symbols import symbol, symbols_in
from gpurt.types import TensorType

OPSET = 23

# A list is an int64 vector; a number takes the dtype of the node's last `Value`; None is omitted.
Input = Value | np.ndarray | list[int] | float | None


class Emitter:
    """Builds one graph. Nodes go by `label`, so that later errors say whose they are."""

    def __init__(self) -> None:
        self.graph, self.label = Graph([], [], [], {}, {}), ""
        self._realised: dict[Value, str] = {}

    def input(self, name: str, dtype: np.dtype, shape: Shape) -> Value:
        self.graph.inputs.append(name)
        self.graph.types[name] = tensor_type(dtype, shape)
        return Value.named(name, dtype, shape)

    def op(self, op_type: str, *inputs: Input, rank: int | None = None, **attributes: Any) -> Value:
        """The result of one node. `rank` is for where only the run can tell even that."""
        return self.ops(1, op_type, *inputs, rank=rank, **attributes)[0]

    def ops(
        self, count: int, op_type: str, *inputs: Input, rank: int | None = None, **attributes: Any
    ) -> list[Value]:
        """The results of a node that has several."""
        names = tuple(self._realise(x) if x else "" for x in _values(inputs))
        node, types = typed_node(op_type, OPSET, self.graph.types_of(names), count, attributes)
        outputs = tuple(self.graph.add_value(op_type.lower(), type_) for type_ in types if type_)
        if misfit := self._builder().add(replace(node, inputs=names, outputs=outputs)):
            raise ModelError(f"its inputs do not fit: {misfit}") from misfit
        return [self._value(name, rank) for name in outputs]

    def map(self, op_type: str, *inputs: Input, **attributes: Any) -> Value:
        """An elementwise node, computed in whichever layout its inputs already have."""
        values = _values(inputs)
        layout = common_layout([x for x in values if x])
        if layout == tuple(sorted(layout)):
            return self.op(op_type, *values, **attributes)
        stored = [
            self.with_rank(x, len(layout)).stored_as(layout) if x and x.rank else x for x in values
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

    def join(self, *vectors: Input) -> Value:
        return self.op("Concat", *vectors, axis=0)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        """Pick along an axis by a vector of indices, in whichever layout `x` has."""
        return self.op("Gather", x.stored(), indices, axis=x.layout[axis]).transposed(x.layout)

    def vector(self, x: Value) -> Value:
        """The elements of `x` as the int64 vector that operators want for shapes and axes."""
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
        outer, realised = self.graph, self._realised
        self.graph = body = Graph([], [], [], outer.constants, outer.types)
        self._realised = dict(realised)
        formals = [(x.dtype, x.shape) for x in states] + [(sequence.dtype, sequence.shape[1:])]
        results = step(*[self.input(fresh_name("state"), *formal) for formal in formals])
        body.outputs = [self._realise(x) for x in (*results, results[0])]
        self.graph, self._realised = outer, realised
        captures = body.free_names()
        body.inputs += captures
        settings = {"body": body, "num_scan_inputs": 1, "captures": len(captures)}
        kinds = [x.dtype for x in (*results, results[0])]
        *_, stacked = self._builder().emit_many("Scan", names + captures, kinds, **settings)
        return self._value(stacked)

    def publish(self, name: str, value: Value) -> None:
        """Give a value a name of the model's. It costs nothing unless a run asks for it."""
        source = self._realise(value)
        self.graph.types[name] = self.graph.types[source]
        self._builder().emit("Identity", [source], name)

    def _builder(self) -> Builder:
        return Builder(self.graph, [self.label])

    def _value(self, name: str, rank: int | None = None) -> Value:
        """Arithmetic on small constants gives a constant, so sizes can all be computed one way."""
        type_ = self.graph.tensor(name)
        if type_.values is not None and not symbols_in(type_.values):
            return Value.constant(as_array(type_.values, type_.shape, type_.dtype))
        if type_.shape is None and rank is not None:
            type_ = self.graph.types[name] = tensor_type(type_.dtype, (None,) * rank)
        if type_.shape is None or len(type_.shape) > MAX_RANK:
            raise ModelError(f"its result must have a known rank of at most {MAX_RANK}")
        shape = tuple(n if isinstance(n, int) else None for n in type_.shape)
        return Value.named(name, type_.dtype, shape)

    def _realise(self, value: Value) -> str:
        """The name of a value of the graph that holds `value` in its own order of axes."""
        if not value.is_constant and not value.is_permuted:
            return value.storage.name
        if value not in self._realised:
            if value.is_constant:
                name = self.graph.add_constant("constant", np.asarray(value.array, order="C"))
            else:
                name = self._builder().emit("Transpose", [value.storage.name], perm=value.layout)
            self._realised[value] = name
        return self._realised[value]


def tensor_type(dtype: np.dtype, shape: Shape) -> TensorType:
    return TensorType(dtype, tuple(symbol() if n is None else n for n in shape))


def _values(inputs: Sequence[Input]) -> list[Value | None]:
    dtype = next((x.dtype for x in reversed(inputs) if isinstance(x, Value)), None)

    def convert(x: Input) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        if isinstance(x, np.ndarray):
            return Value.constant(x)
        return Value.constant(np.array(x, np.int64 if isinstance(x, list) else dtype))

    return list(map(convert, inputs))
