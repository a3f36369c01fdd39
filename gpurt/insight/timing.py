"""Time each step of a plan: by the host's clock, and on the GPU by CUDA events."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpurt.engine import Engine, Plan
from gpurt.executor.program import Program, Step
from gpurt.insight import schedule

T = TypeVar("T")
Address = tuple[Any, ...]  # a step's index; or in a subgraph, (3, "then_branch", 0) and so on
_MAX_RUNS, _ENOUGH_SECONDS = 9, 0.5


@dataclass
class Span:
    """One call of one step. Times are in seconds, from the start of the run."""

    step: Address
    host: tuple[float, float]  # for a step on the GPU, the time that it took to queue
    events: tuple[Any, Any] | None = None
    gpu: tuple[float, float] | None = None  # None if the device keeps no time
    moved_bytes: int = 0


def median_run(run: Callable[[], T]) -> tuple[float, T]:
    """The time and the result of the median of a few calls."""
    runs: list[tuple[float, T]] = []
    while len(runs) < _MAX_RUNS and sum(seconds for seconds, _ in runs) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        result = run()
        runs.append((time.perf_counter() - start, result))
    return sorted(runs, key=lambda timed: timed[0])[(len(runs) - 1) // 2]


def steps_of(program: Program, within: Address = ()) -> Iterator[tuple[Address, Step]]:
    """Each step, followed by those of its subgraphs."""
    for i, step in enumerate(program.steps):
        yield (*within, i), step
        for key, body in (step.bodies or {}).items():
            yield from steps_of(body, (*within, i, key))


def time_steps(
    engine: Engine, plan: Plan, program: Program, feeds: list[Any], device_feeds: bool
) -> list[Span]:
    """Run a flattened plan once, in the plan's own chunks but one after another."""
    spans: list[Span] = []

    def watched(program: Program, within: Address = ()) -> Program:
        return replace(program, steps=[watch((*within, i), s) for i, s in enumerate(program.steps)])

    def watch(address: Address, step: Step) -> Step:
        bodies = {key: watched(body, (*address, key)) for key, body in (step.bodies or {}).items()}

        def call(*inputs: Any) -> Any:
            first = None if step.place == "host" else _event()
            start = time.perf_counter() - origin
            result = step.call(*inputs, **bodies)
            end = time.perf_counter() - origin
            span = Span(address, (start, end), first and (first, _event()))
            if step.place in schedule.TRANSFERS:  # what is already in place is passed through
                pairs = zip(inputs, result, strict=True)
                span.moved_bytes = sum(_bytes_in(y) for x, y in pairs if x is not y)
            spans.append(span)
            return result

        return replace(step, call=call)

    timed = watched(program)
    stream = nullcontext() if engine.gpu is None else engine.gpu.stream_context(device_feeds)
    with np.errstate(all="ignore"), stream as context:
        if device_feeds:
            feeds = _with_host_copies(program, context, feeds)
        origin, first_event = time.perf_counter(), context and _event()
        for chunk in [feeds] if device_feeds else _chunks(plan, feeds):
            timed(*chunk)
        if context:
            context.finish()
            for span in spans:
                span.gpu, span.events = span.events and _read(first_event, *span.events), None
    return spans


def _bytes_in(value: Any) -> int:
    return sum(map(_bytes_in, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


def _chunks(plan: Plan, feeds: list[Any]) -> list[list[Any]]:
    lengths = {len(x) if getattr(x, "ndim", 0) else 0 for x in feeds}
    rows = lengths.pop() if len(lengths) == 1 else 0
    if (chunks := plan.chunking(feeds, rows)) is None:
        return [feeds]
    return [[x[at : at + chunks.rows] for x in feeds] for at in range(0, rows, chunks.rows)]


def _with_host_copies(program: Program, context: Any, feeds: list[Any]) -> list[Any]:
    """The feeds, with those that the host reads brought down."""
    read = {slot for step in program.steps if step.place != "upload" for slot in step.inputs}
    slots = enumerate(feeds, schedule.FIRST_INPUT)
    return [context.download([x])[0] if slot in read else x for slot, x in slots]


def _event() -> Any:
    import cupy

    event = cupy.cuda.Event()  # unlike the one that a stream makes, it keeps time
    event.record()
    return event


def _read(origin: Any, first: Any, last: Any) -> tuple[float, float] | None:
    import cupy

    start = cupy.cuda.get_elapsed_time(origin, first) / 1e3
    # Not the difference of two times from the origin, which are only float32.
    end = start + cupy.cuda.get_elapsed_time(first, last) / 1e3
    return (start, end) if math.isfinite(end) else None
