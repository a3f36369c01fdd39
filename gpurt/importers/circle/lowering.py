"""Turn a network into a graph: build each operator by its translation."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpurt.errors import DATA_ERRORS, Error, ModelError, UnsupportedError
from gpurt.importers.circle import quantisation
from gpurt.importers.circle.emitter import Emitter, tensor_type
from gpurt.importers.circle.memories import Memories
from gpurt.importers.circle.network import Network, Operator, Quantisation, Shape, Tensor
from gpurt.importers.circle.operators import TRANSLATIONS, activations
from gpurt.importers.circle.registry import MEMORY, Numbers, Translation
from gpurt.importers.circle.rules import require
from gpurt.importers.circle.values import Value
from gpurt.importers.model import NO_VERSION, Model, ModelMetadata
from gpurt.ops.binding import blame
from gpurt.types import Type


def lower(network: Network) -> Model:
    first = {op.name: op for op in reversed(network.operators) if op.name not in TRANSLATIONS}
    if first:  # one error lists every kind of operator that has no translation
        listed = ", ".join(op.label for op in sorted(first.values(), key=lambda op: op.position))
        raise UnsupportedError(f"unsupported operators: {listed}")
    require(network.outputs, "the model has no outputs")
    return _Lowering(network).run()


class _Lowering:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._values: dict[Tensor, Value] = {}
        self._reals: dict[Tensor, Value] = {}  # of the quantised tensors

        ends = _distinct([*network.inputs, *network.outputs])
        self._input_names = ends[: len(network.inputs)]
        self._output_names = ends[len(network.inputs) :]
        # A run may ask for any computed tensor by its name, unless an input or output has taken it.
        computed = {t.name: t for op in network.operators for t in op.outputs}
        self._inner = {name: computed[name] for name in computed.keys() - {"", *ends}}
        self._g = Emitter()
        self._memories = Memories(self._g, [*ends, *self._inner])

    def run(self) -> Model:
        network, graph = self._network, self._g.graph
        for name, (_, tensor) in zip(self._input_names, network.inputs, strict=True):
            _check_supported(tensor)
            require(name not in graph.inputs, f"'{name}' is an input twice")
            self._values[tensor] = self._g.input(name, tensor.dtype, tensor.shape)

        for op in network.operators:
            self._g.label = op.label
            try:
                self._lower(op, TRANSLATIONS[op.name])
            except (Error, *DATA_ERRORS) as error:
                raise blame(error, op.label, default=ModelError) from error

        declared: dict[str, Type] = {}
        for name, (_, tensor) in zip(self._output_names, network.outputs, strict=True):
            self._g.label, value = f"output {name}", self._value(tensor)
            if name not in graph.types:
                self._g.publish(name, value)
            declared[name] = tensor_type(tensor.dtype, _merged(value, tensor))
        graph.outputs = self._output_names
        self._memories.publish(self._values)

        names = self._input_names + self._output_names
        ends = zip(names, [*network.inputs, *network.outputs], strict=True)
        scales = {  # callers need these to make sense of the integers
            f"quantization.{name}": json.dumps(
                {"scale": found.scale.tolist(), "zero_point": found.zero_point.tolist()}
            )
            for name, (_, tensor) in ends
            if (found := tensor.quantisation)
        }
        metadata = ModelMetadata("", network.name, "", "", network.description, NO_VERSION, scales)
        return Model(graph, self._memories.defaults, declared, metadata)

    def _lower(self, op: Operator, translation: Translation) -> None:
        op = _completed(op, translation)
        real = _computes_on_reals(op, translation)
        memory = op.inputs[-1] if translation.inputs[-1] == MEMORY else None
        if memory and memory.is_variable and memory not in self._values:
            _check_supported(memory)
            self._values[memory] = self._memories.offer(memory)
        inputs = [self._input(op, translation, i, real) for i in range(len(op.inputs))]
        results = translation.build(self._g, op, *inputs)
        results = [results] if isinstance(results, Value) else results
        if memory:
            *results, updated = results
            if memory.is_variable:
                self._update(memory, updated)
        for tensor, result in zip(op.outputs, results, strict=True):
            if translation.fused:
                result = activations.apply(self._g, op.options.fusedActivationFunction, result)
            if real and (scale := _scale_of(tensor)):
                result = quantisation.quantise(self._g, result, scale)
            self._define(tensor, result)

    def _update(self, variable: Tensor, real: Value) -> None:
        scale = _scale_of(variable)
        self._values[variable] = quantisation.quantise(self._g, real, scale) if scale else real
        self._reals.pop(variable, None)

    def _define(self, tensor: Tensor, value: Value) -> None:
        what = f"its output '{tensor.name}'"
        require(tensor not in self._values, f"{what} already has a value")
        require(value.dtype == tensor.dtype, f"{what} must have the type {value.dtype}")
        self._values[tensor] = value
        if self._inner.get(tensor.name) is tensor and not value.is_constant:
            self._g.publish(tensor.name, value)

    def _value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            _check_supported(tensor)
            if tensor.is_variable and tensor.data is None:
                raise UnsupportedError(f"tensor '{tensor.name}' is a variable")
            if tensor.data is None:
                raise ModelError(f"tensor '{tensor.name}' is read before anything writes it")
            self._values[tensor] = Value.constant(tensor.data)
        return self._values[tensor]

    def _input(
        self, op: Operator, translation: Translation, index: int, real: bool
    ) -> Value | None:
        tensor, role = op.inputs[index], translation.role(index)
        if tensor is None or (tensor.is_variable and role.endswith("_state")):
            return None  # a recurrent layer starts every run afresh
        value = self._value(tensor)
        if not real:
            return value
        if value.is_constant and (value.dtype, op.outputs[0].dtype) == (np.float16, np.float32):
            return self._g.cast(value, np.float32)
        if role.endswith("bias") and value.dtype.kind == "i":
            # SVDF adds its bias to products of the time weights and the memory.
            factors = op.inputs[2::2] if op.name == "SVDF" else op.inputs[:index]
            scales = [scale for t in factors if (scale := _scale_of(t))]
            in_layer = role == "bias" and len(scales) == 2
            scale = quantisation.of_bias(*scales) if in_layer else tensor.quantisation
            return quantisation.dequantise(self._g, value, scale) if scale else value
        if (scale := _scale_of(tensor)) and index == 1 and _is_integer_layer(op):
            return quantisation.dequantise_later(self._g, value, scale)
        if scale and tensor not in self._reals:
            if _is_mislabelled_int8(op, role, tensor):
                value = Value.constant(value.array.view(np.int8))
            self._reals[tensor] = quantisation.dequantise(self._g, value, scale)
        return self._reals.get(tensor, value)


def _completed(op: Operator, translation: Translation) -> Operator:
    """The operator with its counts checked, and None for each omitted input."""
    if op.refusal:
        raise UnsupportedError(f"{op.refusal} is not supported")
    count, most = len(op.inputs), len(translation.inputs)
    optional = [role.endswith("?") for role in translation.inputs]
    least = most - optional[::-1].index(False)
    if count < least or (count > most and not translation.is_variadic):
        wanted = f"{least} to {most}" if least < most else f"{most}"
        wanted += " or more" if translation.is_variadic else ""
        raise ModelError(f"it takes {wanted} inputs ({', '.join(translation.inputs)}), not {count}")
    for i, tensor in enumerate(op.inputs):
        require(tensor or optional[min(i, most - 1)], f"its input {translation.role(i)} is missing")
    outputs = translation.outputs or max(len(op.outputs), 1)
    require(len(op.outputs) == outputs, f"it has {len(op.outputs)} outputs, expected {outputs}")
    for tensor in op.outputs:
        _check_supported(tensor)
    return replace(op, inputs=op.inputs + (None,) * (most - count))


def _check_supported(tensor: Tensor) -> None:
    if tensor.refusal:
        raise UnsupportedError(f"tensor '{tensor.name}' uses {tensor.refusal}: not supported")


def _scale_of(tensor: Tensor | None) -> Quantisation | None:
    """Wider integers are indices or biases, whatever scale they carry."""
    return tensor.quantisation if tensor and tensor.dtype.itemsize <= 2 else None


def _is_integer_layer(op: Operator) -> bool:
    """Whether it multiplies an input by weights, and both are in eight bits."""
    in_bytes = all(t and t.quantisation and t.dtype.itemsize == 1 for t in op.inputs[:2])
    layers = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"
    return in_bytes and op.name in layers


def _is_mislabelled_int8(op: Operator, role: str, tensor: Tensor) -> bool:
    """Before TFLite had int8, the symmetric weights of a float layer were declared as uint8."""
    if op.in_circle or tensor.data is None or tensor.quantisation is None:
        return False
    return (
        role.endswith(("filter", "weights", "table"))
        and (tensor.dtype, op.outputs[0].dtype) == (np.uint8, np.float32)
        and not tensor.quantisation.zero_point.any()
    )


def _computes_on_reals(op: Operator, translation: Translation) -> bool:
    if translation.numbers is not Numbers.MOVED:
        return translation.numbers is Numbers.REAL
    if op.outputs[0].dtype.kind == "f" or (
        translation.fused and op.options.fusedActivationFunction
    ):
        return True
    sides = [[s for t in side if (s := _scale_of(t))] for side in (op.inputs, op.outputs)]
    return all(sides) and any(scale != sides[1][0] for scale in itertools.chain(*sides))


def _merged(value: Value, declared: Tensor) -> Shape:
    """The inferred shape, with the declared lengths where inference found none."""
    if value.rank != len(declared.shape):
        return value.shape
    return tuple(d if n is None else n for n, d in zip(value.shape, declared.shape, strict=True))


def _distinct(ends: Iterable[tuple[str, Tensor]]) -> list[str]:
    """The names, with a number added to each that an earlier, different tensor already has."""
    owners: dict[str, Tensor] = {}
    names = []
    for position, (name, tensor) in enumerate(ends):
        while not name or owners.setdefault(name, tensor) is not tensor:
            name += f"_{position}"
        names.append(name)
    return names
