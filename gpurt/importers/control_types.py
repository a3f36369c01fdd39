"""How types flow into and out of the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.graph import Graph
from gpurt.types import OptionalType, TensorType, Type, without_shapes


def body_inputs(
    op_type: str, version: int, inputs: Sequence[Type | None], attributes: Mapping[str, Any]
) -> list[Type]:
    """The types of a subgraph's own inputs. A carried value may change shape as it goes round."""
    if op_type == "If":
        return []
    if op_type == "Loop":
        counters = [TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL)]
        return [*counters, *map(without_shapes, _present(inputs[2:]))]
    if version == 8:
        return list(map(without_shapes, _present(inputs[1:])))
    given, count = _present(inputs), attributes["num_scan_inputs"]
    if not 1 <= count <= len(given):
        raise ModelError(f"num_scan_inputs is {count}, but it has {len(given)} inputs")
    axes = attributes.get("scan_input_axes") or (0,) * count
    slices = [_without_axis(t, axis) for t, axis in zip(given[-count:], axes, strict=True)]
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
    for before, after in zip(initial, results, strict=False):
        _either(before, after)
    carried, scanned = results[: len(initial)], results[len(initial) :]
    if op_type == "Loop" or version == 8:
        return list(map(without_shapes, results))
    axes = attributes.get("scan_output_axes") or (0,) * len(scanned)
    stacked = [_with_axis(t, axis) for t, axis in zip(scanned, axes, strict=True)]
    return [*map(_either, initial, carried), *stacked]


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
    del shape[axis]
    return TensorType(type_.dtype, tuple(shape))


def _with_axis(type_: Type, axis: int) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    shape = list(type_.shape)
    shape.insert(axis % (len(shape) + 1), None)
    return TensorType(type_.dtype, tuple(shape))
