"""Identity, If, Loop and Scan.

A subgraph arrives as a compiled program. These operators hand values on wherever they lie, on the
host or the device, so a trip count or a condition that came from shapes costs no wait.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.graph import Graph
from gpurt.ops import control_types as flow
from gpurt.ops.axes import allocatable, axis_of, single
from gpurt.ops.binding import HOST
from gpurt.ops.facts import POINTWISE, any_axis
from gpurt.ops.fills import blank
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import bindings, substitute
from gpurt.types import OptionalType, Shape, Type, element

Declared = Sequence[Shape | None]  # the shapes that the model gives for a body's inputs or outputs


class Program(Protocol):
    graph: Graph

    def __call__(self, *inputs: Any) -> list[Any]: ...


@op("Identity", moves=[0], views=True, **POINTWISE)
def identity(xp: Namespace, x: Any) -> Any:
    return x


@op("If", host=[0], exact=True, formals=lambda *_: [], types=flow.if_types)
@with_facts(rows=lambda _, *captured: [(), *any_axis(*captured)])
def if_(
    xp: Namespace,
    condition: Array,
    *captured: Any,
    then_branch: Program,
    else_branch: Program,
    captures: int,
) -> tuple[Any, ...]:
    return tuple((then_branch if _scalar(xp, condition) else else_branch)(*captured))


@op("Loop", host=[0, 1], exact=True, formals=flow.loop_formals, types=flow.loop_types)
def loop(
    xp: Namespace,
    *inputs: Any,
    body: Program,
    captures: int,
    declared: Declared | None,
    declared_inputs: Declared,
    out_types: Sequence[Type | None],
) -> tuple[Any, ...]:
    own, captured = _split(inputs, captures)
    trips, condition, *carried = [*own, None, None][: max(len(own), 2)]
    counter_shape, condition_shape = flow.steering_shapes(declared_inputs)
    go = np.full(condition_shape, condition is None or _scalar(xp, condition))
    steps = []
    for i in itertools.count() if trips is None else range(_scalar(xp, trips)):
        if not _scalar(xp, go):
            break
        go, *results = body(np.full(counter_shape, i, np.int64), go, *carried, *captured)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    if not steps:
        for value, type_ in zip(carried, out_types, strict=False):
            if value is None and not isinstance(type_, OptionalType | None):
                raise InputError("it ran no step, so an empty optional was never filled")
        shapes = [counter_shape, *(getattr(x, "shape", ()) for x in (go, *carried, *captured))]
        return (*carried, *_no_steps(xp, body, shapes, declared)[1 + len(carried) :])
    return (*carried, *_stacked(xp, steps))


@op("Scan", since=9, exact=True)
@with_facts(formals=flow.scan_formals, types=flow.scan_types, rows=flow.scan_rows)
def scan(
    xp: Namespace,
    *inputs: Any,
    body: Program,
    captures: int,
    num_scan_inputs: int,
    declared: Declared | None = None,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> tuple[Any, ...]:
    own, captured = _split(inputs, captures)
    states, sequences = _split(own, num_scan_inputs)
    layouts = _layouts(sequences, scan_input_axes, scan_input_directions)
    sequences = [_moved(_home(xp, x.dtype).upload(x), axis, 0)[::step] for x, axis, step in layouts]
    if len({len(x) for x in sequences}) > 1:
        raise InputError(f"the scanned inputs have lengths {[len(x) for x in sequences]}")

    shapes, steps = [state.shape for state in states], []
    for i in range(len(sequences[0])):
        results = body(*states, *(x[i, ...] for x in sequences), *captured)
        states = results[: len(states)]
        steps.append(results[len(states) :])
        if [state.shape for state in states] != shapes:
            raise InputError("a state changes its shape from one step to the next")
    if steps:
        scanned = _stacked(xp, steps)
    else:
        shapes += [*(x.shape[1:] for x in sequences), *(getattr(x, "shape", ()) for x in captured)]
        scanned = _no_steps(xp, body, shapes, declared)[len(states) :]
    layouts = _layouts(scanned, scan_output_axes, scan_output_directions)
    return (*states, *(_moved(y[::step], 0, axis) for y, axis, step in layouts))


@op("Scan", since=8, host=[0], exact=True)
@with_facts(formals=flow.batch_scan_formals, types=flow.batch_scan_types)
def scan_batches(
    xp: Namespace,
    lengths: Array | None,
    *inputs: Any,
    body: Program,
    captures: int,
    num_scan_inputs: int,
    declared: Declared | None,
    directions: Sequence[int] | None,
) -> tuple[Any, ...]:
    """Opset 8 scans axis 1 for each item of a batch, and pads short results with zeros."""
    own, captured = _split(inputs, captures)
    states, sequences = _split(own, num_scan_inputs)
    batch, longest = sequences[0].shape[:2]
    if any(len(x) != batch for x in own) or any(x.shape[1] != longest for x in sequences):
        raise InputError("its inputs differ in batch size or in sequence length")
    counts = [longest] * batch if lengths is None else xp.to_host(lengths).tolist()
    if np.shape(counts) != (batch,) or not all(type(n) is int and 0 < n <= longest for n in counts):
        raise InputError(f"sequence_lens must be {batch} lengths from 1 to {longest}")
    if not batch:
        scanned = _no_steps(xp, body, [], declared)[len(states) :]
        return (*states, *(y.reshape(0, longest, *y.shape[1:]) for y in scanned))

    options: dict[str, Any] = {"captures": captures, "num_scan_inputs": num_scan_inputs}
    items = []
    for b, n in enumerate(counts):
        item = [*(x[b, ...] for x in states), *(x[b, :n] for x in sequences), *captured]
        results = scan(xp, *item, body=body, scan_input_directions=directions, **options)
        padded = [_padded(xp, y, longest) for y in results[len(states) :]]
        items.append([*results[: len(states)], *padded])
    return tuple(_stacked(xp, items))


def _split(values: Sequence[Any], last: int) -> tuple[list[Any], list[Any]]:
    return list(values[: len(values) - last]), list(values[len(values) - last :])


def _scalar(xp: Namespace, value: Array) -> Any:
    return single(xp.to_host(value), "a condition or trip count")


def _layouts(
    arrays: Sequence[Array], axes: Sequence[int] | None, directions: Sequence[int] | None
) -> list[tuple[Array, int, int]]:
    """Each array with the axis that is scanned, and the step along it."""
    zeros = [0] * len(arrays)
    if not len(axes or zeros) == len(directions or zeros) == len(arrays):
        raise InputError(f"expected an axis and a direction for each of {len(arrays)} scans")
    steps = [-1 if backwards else 1 for backwards in directions or zeros]
    return list(zip(arrays, axes or zeros, steps, strict=True))


def _moved(x: Array, source: int, destination: int) -> Array:
    order = list(range(x.ndim))
    order.insert(axis_of(destination, x.ndim), order.pop(axis_of(source, x.ndim)))
    return x.transpose(order)


def _home(xp: Namespace, dtype: np.dtype) -> Namespace:
    """Where arrays of a dtype belong: only strings stay on the host."""
    return HOST if dtype == dtypes.STRING else xp


def _padded(xp: Namespace, y: Array, length: int) -> Array:
    padded = blank(_home(xp, y.dtype), (length, *y.shape[1:]), y.dtype)
    padded[: len(y)] = y
    return padded


def _stacked(xp: Namespace, steps: list[list[Array]]) -> list[Array]:
    """For each of the outputs that every step gave, all its values along a new first axis."""
    results = []
    for items in zip(*steps, strict=True):
        if len(shapes := {item.shape for item in items}) > 1:
            raise InputError(f"a scanned output changes its shape: it has {sorted(shapes)[:2]}")
        home, slices = _home(xp, items[0].dtype), [item[None] for item in items]
        placed: Any = home.upload(cast(Array, slices))  # a sequence goes up in one copy
        results.append(home.kernels.copy.concatenate(home, placed, 0))
    return results


def _no_steps(
    xp: Namespace, body: Program, input_shapes: Sequence[tuple[int, ...]], declared: Declared | None
) -> list[Array]:
    """Each output of a body that never ran, stacked. Its types are all there is to go by."""
    graph = body.graph
    lengths = bindings(graph.input_shapes()[: len(input_shapes)], input_shapes)
    results = []
    for i, name in enumerate(graph.outputs):
        type_, said = graph.types[name], declared[i] if declared else None
        dims = getattr(type_, "shape", None)
        dims = (said or ()) if dims is None else dims
        known = [n if isinstance(n := substitute(dim, lengths), int) else 0 for dim in dims]
        dtype = dtypes.storage(element(type_))
        results.append(_home(xp, dtype).empty(allocatable([0, *known]), dtype))
    return results
