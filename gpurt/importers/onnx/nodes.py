"""Turn ONNX nodes into typed gpurt nodes, expanding functions and closing subgraphs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from gpurt import dtypes, limits
from gpurt.errors import DATA_ERRORS, Error, ModelError, UnsupportedError
from gpurt.graph import ML, Graph, Node, fresh_name, frozen
from gpurt.importers.onnx import attributes, functions, schemas, support, type_protos
from gpurt.importers.onnx.ordering import in_running_order
from gpurt.importers.onnx.tensors import TensorReader, require_text
from gpurt.ops import registry
from gpurt.ops.binding import blame
from gpurt.ops.builder import Builder
from gpurt.types import Shape, TensorType, Type, shape_of, with_shape


@dataclass
class Scope:
    """Where nodes are being imported: the main graph, a subgraph or a function body."""

    graph: Graph  # the nodes go here
    opsets: Mapping[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)  # the model's names -> ours
    declared: Mapping[str, Type | None] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str = ""  # inside a function, the node to blame
    depth: int = 0

    def inner(self, **changes: Any) -> Scope:
        if self.depth >= limits.MAX_NESTING:
            raise ModelError(f"subgraphs and functions are nested over {limits.MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)

    def find(self, name: str) -> str:
        if name and name not in self.names:
            raise ModelError(f"'{name}' is not an input, an initializer or any node's output")
        return name and self.names[name]

    def define(self, name: str, type_: Type | None) -> str:
        """Our name for a new value. Only the main graph's values keep the model's names."""
        if not name:
            return ""
        if name in self.names.maps[0]:
            raise ModelError(f"'{name}' is defined twice")
        if type_ is None:
            raise ModelError(f"the type of '{name}' is missing, or is not a dense ONNX type")
        self.names[name] = ours = fresh_name(name) if self.depth else name
        self.graph.types[ours] = type_
        return ours

    def define_constant(self, name: str, array: np.ndarray) -> None:
        ours = self.define(name, TensorType.of(array))
        Builder(self.graph, [f"tensor '{name}'"]).constant(ours, array)

    def alias(self, name: str, value: str, origin: str) -> None:
        """Make the model's `name` stand for our `value`."""
        if name:
            ours = self.define(name, self.graph.types[value])
            Builder(self.graph, [origin]).emit("Identity", [value], ours)


class GraphImporter:
    """Imports one model. All its graphs share one table of types and one of constants."""

    def __init__(self, model: ModelProto, reader: TensorReader, double_scores: bool) -> None:
        self._model, self._reader, self._double_scores = model, reader, double_scores
        self._functions = functions.local_functions(model)
        self._budget, self._output_types = limits.MAX_NODES, schemas.KnownTypes()
        self.narrowed_scores = False  # whether an ML operator turned doubles into floats

    def import_main(self) -> tuple[Graph, dict[str, np.ndarray]]:
        """The graph, and the defaults of the inputs that are also initializers."""
        proto, graph = self._model.graph, Graph([], [], [], {}, {})
        scope = Scope(graph, functions.opsets_of(self._model.opset_import))
        initializers, defaults = self._initializers(proto), {}
        for value in proto.input:
            require_text("the name of an input", value.name)
            type_ = type_protos.from_proto(value.type)
            if value.name in initializers:
                default = initializers.pop(value.name)
                defaults[value.name] = frozen(dtypes.widen(default))
                type_ = _fitting(type_, default)
            graph.inputs.append(scope.define(value.name, type_))
        self._import_body(proto, initializers, scope)
        if "" in graph.inputs:
            raise ModelError("an input has no name")
        return graph, defaults

    def _initializers(self, proto: GraphProto) -> dict[str, np.ndarray]:
        dense = {tensor.name: self._reader.dense(tensor) for tensor in proto.initializer}
        return dense | {t.values.name: self._reader.sparse(t) for t in proto.sparse_initializer}

    def _import_body(
        self, proto: GraphProto, initializers: Mapping[str, np.ndarray], scope: Scope
    ) -> None:
        for name, array in initializers.items():
            scope.define_constant(name, array)
        values = (*proto.value_info, *proto.output)
        scope.declared = {value.name: type_protos.from_proto(value.type) for value in values}
        self._import_nodes(proto.node, scope)
        scope.graph.outputs = [scope.find(value.name) for value in proto.output]
        if "" in scope.graph.outputs:
            raise ModelError("an output has no name")

    def _import_nodes(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        for proto in in_running_order(list(nodes)):
            self._budget -= 1
            if self._budget < 0:
                raise ModelError(f"the model expands to over {limits.MAX_NODES:,} nodes")
            label = f"{proto.op_type} node '{proto.name or next(iter(proto.output), '')}'"
            try:
                require_text("the name of an input or an output", *proto.input, *proto.output)
                require_text("the name of an attribute", *(a.name for a in proto.attribute))
                filled = functions.with_arguments(proto, scope.arguments)
                self._import_node(filled, scope.caller or label, scope)
            except (Error, *DATA_ERRORS) as error:
                if scope.depth > 2:  # a long chain of callers would bury the cause
                    raise
                raise blame(error, label, default=ModelError) from error

    def _import_node(self, proto: NodeProto, origin: str, scope: Scope) -> None:
        domain, inputs = functions.domain_of(proto.domain), list(map(scope.find, proto.input))
        if function := self._functions.get((domain, proto.op_type, proto.overload)):
            arguments = {a.name: a for a in (*function.attribute_proto, *proto.attribute)}
            return self._call(function, proto, arguments, origin, scope)

        proto = functions.without_omitted(proto, inputs)
        opset = support.opset_for(domain, scope.opsets)
        if not support.is_supported(domain, proto.op_type, opset):
            raise UnsupportedError(f"{proto.op_type} (opset {opset}) is not supported")
        schema, version = support.resolve(domain, proto.op_type, opset)
        if schema:
            schemas.check_node(proto, schema)
        given = attributes.with_defaults(proto, schema)
        operator = registry.find(domain, proto.op_type, version)
        types, builder = scope.graph.types_of(inputs), Builder(scope.graph, [origin])
        if operator and not schema:
            attributes.check_against([operator.function, *operator.forwards], given)
        if operator is None and schema and functions.has_body(schema):
            if (body := functions.schema_body(schema, proto, opset, types)) is None:
                raise UnsupportedError("ONNX cannot expand it for these inputs and attributes")
            return self._call(body, proto, given, origin, scope)

        decoded = {name: attributes.decode(a, domain, self._reader) for name, a in given.items()}
        if operator is None:
            return scope.define_constant(proto.output[0], attributes.constant_value(decoded))
        if unknown := operator.unknown_attributes(decoded):
            raise UnsupportedError(f"its attributes {unknown} are not supported")
        if domain == ML:
            decoded["score_dtype"] = self._score_dtype(proto, types, scope)
        if operator.lowering:
            keywords = operator.keywords(decoded, types, [])
            results = operator.function(builder, *inputs, **keywords)
            results = (results,) if isinstance(results, str) else results
            _check_count(proto, len(results))
            for name, value in zip(proto.output, results, strict=False):
                scope.alias(name, value, origin)
            return None

        found: Sequence[Type | None]
        if operator.formals:
            if "body" in decoded:  # what counts if no step runs, and no rank is inferred
                decoded["declared"] = _declared_shapes(decoded["body"].output)
            if proto.op_type == "Loop":
                decoded["declared_inputs"] = _declared_shapes(decoded["body"].input)
            inputs += self._import_subgraphs(decoded, operator.formals(types, decoded), scope)
        if operator.types or schema is None:
            found = operator.types(types, decoded) if operator.types else []
        else:
            found = self._output_types(proto, schema, scope.opsets, types)
        _check_count(proto, len(found))
        outputs = tuple(map(scope.define, proto.output, found))
        builder.add(Node(proto.op_type, tuple(inputs), outputs, decoded, domain, version))
        return None

    def _score_dtype(self, proto: NodeProto, types: list[Type | None], scope: Scope) -> np.dtype:
        """Float or double, for the output that the spec of an ML operator fixes as float."""
        declared = scope.declared.get(proto.output[-1])
        if isinstance(declared, TensorType) and declared.dtype in (np.float32, np.float64):
            return declared.dtype
        if not (isinstance(types[0], TensorType) and types[0].dtype == np.float64):
            return dtypes.FLOAT32
        self.narrowed_scores = True
        return dtypes.FLOAT64 if self._double_scores else dtypes.FLOAT32

    def _call(
        self,
        function: FunctionProto,
        proto: NodeProto,
        arguments: Mapping[str, AttributeProto],
        origin: str,
        scope: Scope,
    ) -> None:
        """Import a function's body in the place of the node that calls it."""
        if len(proto.input) > len(function.input) or len(proto.output) > len(function.output):
            raise ModelError("it has more inputs or outputs than its function")
        names = dict.fromkeys(function.input, "")
        names.update(zip(function.input, map(scope.find, proto.input), strict=False))
        opsets = {**scope.opsets, **functions.opsets_of(function.opset_import)}
        body = scope.inner(
            opsets=opsets, names=ChainMap(names), declared={}, arguments=arguments, caller=origin
        )
        self._import_nodes(function.node, body)
        for name, formal in zip(proto.output, function.output, strict=False):
            if name:
                scope.alias(name, body.find(formal), origin)

    def _import_subgraphs(
        self, decoded: dict[str, Any], formals: Sequence[Type], scope: Scope
    ) -> list[str]:
        """Replace the graph attributes by closed graphs, and return the values they capture."""
        graphs = []
        for key, proto in decoded.items():
            if isinstance(proto, GraphProto):
                graph = decoded[key] = Graph([], [], [], scope.graph.constants, scope.graph.types)
                body = scope.inner(graph=graph, names=scope.names.new_child())
                initializers = self._initializers(proto)
                names = [value.name for value in proto.input if value.name not in initializers]
                if len(names) != len(formals):
                    raise ModelError(f"its {key} has {len(names)} inputs, expected {len(formals)}")
                plain = [with_shape(type_, shape_of(type_)) for type_ in formals]  # with no values
                graph.inputs = list(map(body.define, names, plain))
                self._import_body(proto, initializers, body)
                graphs.append(graph)
        captures = list(dict.fromkeys(name for graph in graphs for name in graph.free_names()))
        for graph in graphs:
            graph.inputs += captures
        decoded["captures"] = len(captures)
        return captures


def _check_count(proto: NodeProto, computed: int) -> None:
    if computed < len(proto.output):
        raise ModelError(f"it has {len(proto.output)} outputs, but computes {computed}")


def _declared_shapes(values: Iterable[ValueInfoProto]) -> list[Shape | None]:
    return [getattr(type_protos.from_proto(value.type), "shape", None) for value in values]


def _fitting(declared: Type | None, default: np.ndarray) -> Type:
    """The type of an input with a default: as declared, unless the default contradicts that."""
    if isinstance(declared, TensorType) and declared.dtype == default.dtype:
        pairs = zip(declared.shape or (), default.shape, strict=False)
        fits = all(dim == length or not isinstance(dim, int) for dim, length in pairs)
        if fits and declared.rank in (None, default.ndim):
            return declared
    return TensorType.of(default)
