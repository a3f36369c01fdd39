"""A plan as one program in which every transfer is a step, and how a batch is cut up for it.

Nothing here changes the plan, which other threads may be running: steps are copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.engine import Engine, Plan
from gpurt.executor.program import DISCARDED, OMITTED, Program, Step
from gpurt.graph import Node
from gpurt.passes.analyses import placement

FIRST_INPUT = 2  # the slot of a program's first input
TRANSFERS = "upload", "download"
Call = Callable[..., Any]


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
    moved += [
        _add_slot(whole, *slot) for slot in zip(part.names[own:], part.slots[own:], strict=True)
    ]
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


def watched(program: Program, watch: Callable[[int, Step], Call]) -> Program:
    """A copy of the program in which `watch(index, step)` is called in each step's place."""
    steps = [replace(step, call=watch(i, step)) for i, step in enumerate(program.steps)]
    return replace(program, steps=steps)


@contextmanager
def running(engine: Engine, callers_stream: bool = False) -> Iterator[Any]:
    """What a flattened program needs around it. This gives the GPU's stream context, or None."""
    with np.errstate(all="ignore"):
        if engine.gpu is None:
            yield None
            return
        with engine.gpu.stream_context(callers_stream) as context:
            yield context
            context.finish()


def place_of(step: Step, device: str) -> str:
    """Where users are told that a step runs: "cpu", a GPU's name, "upload" or "download"."""
    return {"host": "cpu", "device": device}.get(step.place, step.place)


def operator_of_step(step: Step) -> str:
    return step.place.capitalize() if step.place in TRANSFERS else step.node.op_type


def nodes_of(step: Step) -> tuple[str, ...]:
    """The model's nodes that a step computes, the main one first."""
    return () if step.place in TRANSFERS else tuple(dict.fromkeys(step.node.origins))
