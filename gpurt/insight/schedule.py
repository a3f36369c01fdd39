"""A plan as one program in which every transfer is a step, and how its steps are shown.

Nothing here changes the plan, which other threads may be running: steps are copied.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from gpurt.engine import Plan
from gpurt.executor.program import DISCARDED, OMITTED, Program, Step
from gpurt.graph import Node
from gpurt.passes.analyses import placement

FIRST_INPUT = 2  # the slot of a program's first input
TRANSFERS = "upload", "download"


def flatten(plan: Plan) -> Program:
    """The plan from host feeds to host outputs, with no replay."""
    if len(plan.programs) == 1:
        return plan.programs[0]
    before, middle, after = plan.programs
    graph = plan.graph
    whole = Program(graph, [], [None, None], ["", ""], ())
    host = {name: _add_slot(whole, name) for name in graph.inputs}
    constants = [name for name in graph.outputs if name in graph.constants]
    host |= {name: _add_slot(whole, name, graph.constants[name]) for name in constants}

    host |= _splice(whole, before, host)
    host_inputs = placement.read_on_host(middle.graph, placement.host_nodes(graph))
    staged = {name: host[name] for name in middle.graph.inputs if name not in host_inputs}
    results = _splice(whole, middle, host | _transfer(whole, "upload", staged))
    host |= _transfer(whole, "download", results)
    host |= _splice(whole, after, host)
    whole.outputs = tuple(host[name] for name in graph.outputs)
    return whole


def _add_slot(whole: Program, name: str, value: Any = None) -> int:
    whole.names.append(name)
    whole.slots.append(value)
    return len(whole.slots) - 1


def _splice(whole: Program, part: Program, given: dict[str, int]) -> dict[str, int]:
    """Append a part's steps, and return where its outputs lie. Its inputs outlive it."""
    own = FIRST_INPUT + len(part.graph.inputs)
    moved = [OMITTED, DISCARDED, *(given[name] for name in part.graph.inputs)]
    for name, value in zip(part.names[own:], part.slots[own:], strict=True):
        moved.append(_add_slot(whole, name, value))
    for step in part.steps:
        inputs, outputs = (tuple(moved[i] for i in slots) for slots in (step.inputs, step.outputs))
        frees = tuple(moved[i] for i in step.frees if not FIRST_INPUT <= i < own)
        whole.steps.append(replace(step, inputs=inputs, outputs=outputs, frees=frees))
    return {name: moved[i] for name, i in zip(part.graph.outputs, part.outputs, strict=True)}


def _transfer(whole: Program, place: str, sources: dict[str, int]) -> dict[str, int]:
    from gpurt.devices.cuda.support import streams

    def call(*values: Any) -> tuple[Any, ...]:
        return tuple(getattr(streams.current(), place)(values))

    targets = {name: _add_slot(whole, name) for name in sources}
    if sources:
        slots = tuple(sources.values()), tuple(targets.values())
        whole.steps.append(Step(call, *slots, place, Node(place, (), ())))
    return targets


@dataclass(frozen=True)
class ShownStep:
    operator: str
    place: str  # "cpu", a GPU such as "cuda:0", "upload" or "download"
    nodes: tuple[str, ...]  # the model's nodes that it computes: several, if they were fused


def shown_as(step: Step, device: str) -> tuple[str, str, tuple[str, ...]]:
    """The fields of a `ShownStep`. Of its nodes, the main one comes first."""
    if step.place in TRANSFERS:
        return step.place.capitalize(), step.place, ()
    place = "cpu" if step.place == "host" else device
    return step.node.op_type, place, tuple(dict.fromkeys(step.node.origins))
