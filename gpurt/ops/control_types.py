"""How types flow into and out of the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.graph import Graph
from gpurt.ops.axes import resized
from gpurt.ops.facts import Operand, Rows, any_axis
from gpurt.symbols import Dim, symbol
from gpurt.types import OptionalType, Shape, TensorType, Type, describe, with_shape

Inputs = Sequence[Type | None]  # a node's own, without the values that it captures
Attributes = Mapping[str, Any]


def if_types(inputs: Inputs, attributes: Attributes) -> list[Type]:
    yes, no = _results(attributes["then_branch"]), _results(attributes["else_branch"])
    if len(yes) != len(no):
        raise ModelError(f"its branches have {len(yes)} and {len(no)} outputs")
    return list(map(_either, yes, no))


def steering_shapes(declared_inputs: Sequence[Shape | None]) -> list[tuple[int, ...]]:
    """A body gets its counter and its first condition as scalars, or as [1] if it asks for axes."""
    return [(1,) if shape else () for shape in [*declared_inputs, None, None][:2]]


def loop_formals(inputs: Inputs, attributes: Attributes) -> list[Type]:
    """A carried value may change its shape as it goes round."""
    counter, _ = steering_shapes(attributes["declared_inputs"])
    counters = [TensorType(dtypes.INT64, counter), TensorType(dtypes.BOOL)]
    return [*counters, *map(with_shape, _present(inputs[2:]))]


def loop_types(inputs: Inputs, attributes: Attributes) -> list[Type]:
    return _outputs(_present(inputs[2:]), _results(attributes["body"])[1:], {}, symbol())


def scan_formals(inputs: Inputs, attributes: Attributes) -> list[Type]:
    """Unlike Loop's, Scan's states must keep their shapes."""
    given, count = _present(inputs), attributes["num_scan_inputs"]
    if not 1 <= count <= len(given):
        raise ModelError(f"num_scan_inputs is {count}, but it has {len(given)} inputs")
    if not all(isinstance(type_, TensorType) for type_ in given):
        raise ModelError("one of its inputs is not a tensor")
    slices = map(_without_axis, given[-count:], _axes(attributes, "scan_input_axes", count))
    return [*given[:-count], *slices]


def scan_types(inputs: Inputs, attributes: Attributes) -> list[Type]:
    count, last = attributes["num_scan_inputs"], getattr(inputs[-1], "shape", None)
    steps = last[_axes(attributes, "scan_input_axes", count)[-1]] if last else symbol()
    return _outputs(_present(inputs)[:-count], _results(attributes["body"]), attributes, steps)


def scan_rows(*inputs: Operand, captures: int, num_scan_inputs: int, attributes: Any) -> Rows:
    rows, first = list(any_axis(*inputs)), len(inputs) - captures - num_scan_inputs
    for i, axis in enumerate(_axes(attributes, "scan_input_axes", num_scan_inputs), first):
        rows[i] = inputs[i].beside(axis)
    return rows


def batch_scan_formals(inputs: Inputs, attributes: Attributes) -> list[Type]:
    return scan_formals([type_ and with_shape(type_) for type_ in inputs[1:]], attributes)


def batch_scan_types(inputs: Inputs, attributes: Attributes) -> list[Type]:
    return list(map(with_shape, scan_types(inputs[1:], attributes)))


def _outputs(
    initial: list[Type], results: list[Type], attributes: Attributes, steps: Dim
) -> list[Type]:
    if len(results) < len(initial):
        raise ModelError(f"its body returns {len(results)} of {len(initial)} carried values")
    outputs, scanned = list(map(_carried, initial, results)), results[len(initial) :]
    axes = _axes(attributes, "scan_output_axes", len(scanned))
    for type_, axis in zip(scanned, axes, strict=True):
        if not isinstance(type_, TensorType):
            raise ModelError("a scanned output is not a tensor")
        if (shape := type_.shape) is not None:
            shape = *shape[: (at := axis % (len(shape) + 1))], steps, *shape[at:]
        outputs.append(TensorType(type_.dtype, shape))
    return outputs


def _axes(attributes: Attributes, name: str, count: int) -> Sequence[int]:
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


def _present(types: Inputs) -> list[Type]:
    if None in types:
        raise ModelError("a carried or scanned input is omitted")
    return list(filter(None, types))


def _results(graph: Graph) -> list[Type]:
    return [graph.types[name] for name in graph.outputs]


def _either(a: Type, b: Type) -> Type:
    """The type of a value that is sometimes `a` and sometimes `b`."""
    if isinstance(a, OptionalType) != isinstance(b, OptionalType):
        a, b = (t.item if isinstance(t, OptionalType) else t for t in (a, b))
        return OptionalType(_either(a, b))
    if with_shape(a) != with_shape(b):
        raise ModelError(f"one value is both a {a} and a {b}")
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.rank == b.rank is not None:
        pairs = zip(a.shape or (), b.shape or (), strict=True)
        return TensorType(a.dtype, tuple(x if x == y else symbol() for x, y in pairs))
    return with_shape(a)


def _without_axis(type_: Type, axis: int) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    if not -len(type_.shape) <= axis < len(type_.shape):
        raise ModelError(f"it scans axis {axis} of a {describe(type_)}")
    return TensorType(type_.dtype, resized(type_.shape, axis % len(type_.shape)))
