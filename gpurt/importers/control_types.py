"""How types flow into and out of the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import GraphProto

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.graph import Graph
from gpurt.importers.onnx import type_protos
from gpurt.types import Dim, OptionalType, Shape, TensorType, Type, describe, without_shapes


def body_inputs(
    op_type: str, version: int, inputs: Sequence[Type | None], attributes: Mapping[str, Any]
) -> list[Type]:
    """The types of a subgraph's own inputs. A carried value may change shape as it goes round."""
    if op_type == "If":
        return []
    if op_type == "Loop":
        counters = [TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL)]
        return [*counters, *map(without_shapes, _present(inputs[2:]))]
    given, count = _present(inputs[version == 8 :]), attributes["num_scan_inputs"]
    if not 1 <= count <= len(given):
        raise ModelError(f"num_scan_inputs is {count}, but it has {len(given)} inputs")
    if not all(isinstance(type_, TensorType) for type_ in given):
        raise ModelError("one of its inputs is not a tensor")
    if version == 8:
        return list(map(without_shapes, given))
    slices = map(_without_axis, given[-count:], _axes(attributes, "scan_input_axes", count))
    return [*given[:-count], *slices]  # unlike Loop's, Scan's states must keep their shapes


def node_outputs(
    op_type: str, version: int, inputs: Sequence[Type | None], attributes: Mapping[str, Any]
) -> list[Type]:
    """The node's output types, once its subgraphs are imported."""
    if op_type == "If":
        yes, no = _results(attributes["then_branch"]), _results(attributes["else_branch"])
        if len(yes) != len(no):
            raise ModelError(f"its branches have {len(yes)} and {len(no)} outputs")
        return list(map(_either, yes, no))
    results = _results(attributes["body"])
    if op_type == "Loop":
        initial, results = _present(inputs[2:]), results[1:]
    else:
        initial = _present(inputs[version == 8 :])[: -attributes["num_scan_inputs"]]
    if len(results) < len(initial):
        raise ModelError(f"its body returns {len(results)} of {len(initial)} carried values")
    carried, scanned = list(map(_carried, initial, results)), results[len(initial) :]
    if not all(isinstance(type_, TensorType) for type_ in scanned):
        raise ModelError("a scanned output is not a tensor")
    if op_type == "Scan" and version == 8:
        return list(map(without_shapes, results))
    axes = _axes(attributes, "scan_output_axes", len(scanned))
    steps = _scan_length(inputs[-1], attributes) if op_type == "Scan" else None
    return [*carried, *(_with_axis(*pair, steps) for pair in zip(scanned, axes, strict=True))]


def _scan_length(last: Type | None, attributes: Mapping[str, Any]) -> Dim:
    axis = _axes(attributes, "scan_input_axes", attributes["num_scan_inputs"])[-1]
    return last.shape[axis] if isinstance(last, TensorType) and last.shape else None


def declared_shapes(body: GraphProto) -> tuple[Shape | None, ...]:
    """What a body says of its outputs. It counts only if no step runs and no rank is inferred."""
    return tuple(getattr(type_protos.from_proto(y.type), "shape", None) for y in body.output)


def _axes(attributes: Mapping[str, Any], name: str, count: int) -> Sequence[int]:
    axes = attributes.get(name) or (0,) * count
    if len(axes) != count:
        raise ModelError(f"{name} has {len(axes)} values, expected {count}")
    return axes


def _carried(initial: Type, result: Type) -> Type:
    """A body that fills an optional gives the item's own type."""
    either = _either(initial, result)
    if isinstance(either, OptionalType) and not isinstance(result, OptionalType):
        return either.item
    return either


def _present(types: Sequence[Type | None]) -> list[Type]:
    if None in types:
        raise ModelError("a carried or scanned input is omitted")
    return list(filter(None, types))


def _results(graph: Graph) -> list[Type]:
    return [graph.types[name] for name in graph.outputs]


def _either(a: Type, b: Type) -> Type:
    """The type of a value that is sometimes `a` and sometimes `b`."""
    if isinstance(a, OptionalType) != isinstance(b, OptionalType):
        return OptionalType(
            _either(*(t.item if isinstance(t, OptionalType) else t for t in (a, b)))
        )
    if without_shapes(a) != without_shapes(b):
        raise ModelError(f"one value is both a {a} and a {b}")
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.rank == b.rank is not None:
        pairs = zip(a.shape or (), b.shape or (), strict=True)
        return TensorType(a.dtype, tuple(x if x == y else None for x, y in pairs))
    return without_shapes(a)


def _without_axis(type_: Type, axis: int) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    shape = list(type_.shape)
    if not -len(shape) <= axis < len(shape):
        raise ModelError(f"it scans axis {axis} of a {describe(type_)}")
    del shape[axis]
    return TensorType(type_.dtype, tuple(shape))


def _with_axis(type_: Type, axis: int, length: Dim) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    shape = list(type_.shape)
    shape.insert(axis % (len(shape) + 1), length)
    return TensorType(type_.dtype, tuple(shape))
