"""Identity, If, Loop and Scan.

A subgraph arrives as a compiled program. These operators hand values on wherever they lie, on the
host or the device, so a trip count or a condition that came from shapes costs no wait.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt import dtypes
from gpurt.backends import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.registry import op

if TYPE_CHECKING:
    from gpurt.executor.program import Program


@op("Identity", exact=True)
def identity(xp: Namespace, x: Any) -> Any:
    return x


@op("If", host=[0], exact=True)
def if_(
    xp: Namespace,
    condition: Array,
    *captured: Any,
    then_branch: Program,
    else_branch: Program,
    captures: int,
) -> tuple[Any, ...]:
    return tuple((then_branch if _scalar(xp, condition) else else_branch)(*captured))


@op("Loop", host=[0, 1], exact=True)
def loop(xp: Namespace, *inputs: Any, body: Program, captures: int) -> tuple[Any, ...]:
    own, captured = _split(inputs, captures)
    trips, condition, *carried = [*own, None, None][: max(len(own), 2)]
    go = np.array(True) if condition is None else condition
    scanned: list[list[Array]] = [[] for _ in body.outputs[1 + len(carried) :]]
    for i in itertools.count() if trips is None else range(_scalar(xp, trips)):
        if not _scalar(xp, go):
            break
        go, *results = body(np.array(i, np.int64), go, *carried, *captured)
        carried, slices = _split(results, len(scanned))
        for column, item in zip(scanned, slices, strict=True):
            column.append(item)
    return (*carried, *_stack_all(xp, scanned, body, (0,) * len(scanned)))


@op("Scan", since=9, exact=True)
def scan(
    xp: Namespace,
    *inputs: Any,
    body: Program,
    captures: int,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> tuple[Any, ...]:
    own, captured = _split(inputs, captures)
    states, sequences = _split(own, num_scan_inputs)
    zeros_in, zeros_out = (0,) * len(sequences), (0,) * (len(body.outputs) - len(states))
    layouts = zip(
        sequences, scan_input_axes or zeros_in, scan_input_directions or zeros_in, strict=True
    )
    sequences = [_leading(xp, x, axis)[:: -1 if back else 1] for x, axis, back in layouts]
    if len({len(x) for x in sequences}) > 1:
        raise InputError(f"the scanned inputs have lengths {[len(x) for x in sequences]}")

    shapes = [state.shape for state in states]
    scanned: list[list[Array]] = [[] for _ in zeros_out]
    for i in range(len(sequences[0])):
        results = body(*states, *(x[i, ...] for x in sequences), *captured)
        states, slices = _split(results, len(scanned))
        if [state.shape for state in states] != shapes:
            raise InputError("a state changes its shape from one step to the next")
        for column, item in zip(scanned, slices, strict=True):
            column.append(item)
    backwards = zip(scanned, scan_output_directions or zeros_out, strict=True)
    scanned = [column[:: -1 if back else 1] for column, back in backwards]
    return (*states, *_stack_all(xp, scanned, body, scan_output_axes or zeros_out))


@op("Scan", since=8, host=[0], exact=True)
def scan_batches(
    xp: Namespace,
    lengths: Array | None,
    *inputs: Any,
    body: Program,
    captures: int,
    num_scan_inputs: int,
    directions: Sequence[int] | None,
) -> tuple[Any, ...]:
    """Opset 8 scans axis 1 for each item of a batch, and pads short results with zeros."""
    own, captured = _split(inputs, captures)
    states, sequences = _split(own, num_scan_inputs)
    batch, longest = sequences[0].shape[:2]
    steps = [longest] * batch if lengths is None else xp.to_host(lengths).tolist()
    if len(steps) != batch or not all(0 < n <= longest for n in steps):
        raise InputError(f"sequence_lens must be {batch} lengths from 1 to {longest}")
    options = {"captures": captures, "num_scan_inputs": num_scan_inputs}
    columns: list[list[Array]] = [[] for _ in body.outputs]
    for b, n in enumerate(steps):
        item = [*(x[b, ...] for x in states), *(x[b, :n] for x in sequences), *captured]
        results = scan(xp, *item, body=body, scan_input_directions=directions, **options)
        for i, y in enumerate(results):
            columns[i].append(y if i < len(states) else _padded(xp, y, longest))
    return tuple(_stack_all(xp, columns, body, (0,) * len(columns)))


def _split(values: Sequence[Any], last: int) -> tuple[list[Any], list[Any]]:
    return list(values[: len(values) - last]), list(values[len(values) - last :])


def _scalar(xp: Namespace, value: Array) -> Any:
    if value.size != 1:
        raise InputError(
            f"a condition or trip count has shape {list(value.shape)}, not one element"
        )
    return xp.to_host(value).item()


def _placed(xp: Namespace, x: Array) -> tuple[Any, Array]:
    """The library for a value, and the value where it belongs: only strings stay on the host."""
    return (np, x) if x.dtype == dtypes.STRING else (xp, xp.upload(x))


def _leading(xp: Namespace, x: Array, axis: int) -> Array:
    library, x = _placed(xp, x)
    return library.moveaxis(x, axis, 0)


def _padded(xp: Namespace, y: Array, length: int) -> Array:
    library, y = _placed(xp, y)
    padded = library.full((length, *y.shape[1:]), "" if y.dtype == object else 0, y.dtype)
    padded[: len(y)] = y
    return padded


def _stack_all(
    xp: Namespace, columns: list[list[Array]], body: Program, axes: Sequence[int]
) -> list[Array]:
    """Stack the slices that were collected for the body's last outputs."""
    _, names = _split(body.graph.outputs, len(columns))
    stacked = []
    for items, name, axis in zip(columns, names, axes, strict=True):
        type_ = body.graph.tensor(name)
        library: Any = np if type_.dtype == dtypes.STRING else xp
        known = [dim if isinstance(dim, int) else 0 for dim in type_.shape or ()]
        shape = items[0].shape if items else known
        result = library.empty((len(items), *shape), dtypes.storage(type_.dtype))
        for i, item in enumerate(items):
            if item.shape != shape:
                raise InputError(f"a scanned output changes shape, from {shape} to {item.shape}")
            result[i, ...] = _placed(xp, item)[1]
        stacked.append(library.moveaxis(result, 0, axis))
    return stacked
