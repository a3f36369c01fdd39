"""A flat list of steps over numbered slots, and the loop that runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpurt.devices import ARRAY_TYPES
from gpurt.executor.termination import until_terminated, watched
from gpurt.graph import Graph, Node
from gpurt.ops.binding import FAILURES, as_results, blame

OMITTED, DISCARDED = 0, 1  # the slot that is always None, and the one for unwanted results


@dataclass(slots=True)
class Step:
    call: Callable[..., Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    place: str  # "host", "device", "upload" or "download"
    node: Node  # for a transfer, the first node that needs it
    frees: tuple[int, ...] = ()  # the slots that nothing reads after this step
    bodies: Mapping[str, Program] | None = None  # its subgraphs, which are keywords of `call`


@dataclass
class Program:
    """Called with its graph's inputs, it returns the outputs wherever they were computed."""

    graph: Graph
    steps: list[Step]
    slots: list[Any]  # the constants, and None for everything else; the inputs start at 2
    names: list[str]  # of the value in each slot
    outputs: tuple[int, ...]

    def __call__(self, *inputs: Any) -> list[Any]:
        values = self.slots.copy()
        values[2 : 2 + len(inputs)] = inputs
        options = watched.get()
        perform(self.steps if options is None else until_terminated(self.steps, options), values)
        return [values[slot] for slot in self.outputs]


def perform(steps: Iterable[Step], values: list[Any]) -> None:
    """Call each step on the `values` in its slots."""
    value_at = values.__getitem__
    for step in steps:
        try:
            result = step.call(*map(value_at, step.inputs))
        except FAILURES as error:
            raise blame(error, step.node.label, [values[i] for i in step.inputs]) from error
        if type(result) in ARRAY_TYPES:
            values[step.outputs[0]] = result
        else:
            _store(values, step.outputs, result)
        del result  # or it would outlive its slot
        for slot in step.frees:
            values[slot] = None


def _store(values: list[Any], slots: tuple[int, ...], results: Any) -> None:
    if type(results) is not tuple or not {*map(type, results)} <= ARRAY_TYPES:
        results = as_results(results)
    for slot, value in zip(slots, results, strict=False):  # an operator may compute extra outputs
        values[slot] = value
