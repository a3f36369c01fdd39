"""The device's part of a plan, and its run step by step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any

import cupy

from gpurt.devices.cuda.support import streams
from gpurt.devices.cuda.support.pool import Allocator
from gpurt.devices.cuda.support.streams import StreamContext
from gpurt.executor.ownership import owned
from gpurt.executor.program import Program
from gpurt.forks import cached_property
from gpurt.ops.registry import operator_of

Results = tuple[list[Any], list[Any]]  # the outputs that a job fetches, and those that it keeps

# By outputs' names, the caller's buffers that they will be copied to unless they are made there.
# These are aligned, and overlap neither each other nor a feed.
destinations = ContextVar[Mapping[str, Any]]("destinations", default=MappingProxyType({}))


@dataclass(frozen=True, eq=False)
class Job:
    """A program, and where each of its inputs and outputs belongs."""

    program: Program
    staged: list[str]  # inputs for the device
    host_inputs: list[str]  # inputs that the host reads, such as shapes and trip counts
    fetch: list[str]  # outputs for the host
    keep: list[str]  # outputs that are handed over on the device
    # What its graphs know it by, so that they do not keep a dropped plan's weights alive.
    serial: int = field(default_factory=itertools.count().__next__)

    @cached_property
    def rows_are_fixed(self) -> bool:
        """Whether only the first length of each staged input can change from run to run."""
        shapes = [self.program.graph.tensor(name).shape for name in self.staged]
        return all(shape and all(isinstance(dim, int) for dim in shape[1:]) for shape in shapes)

    @cached_property
    def _has_bodies(self) -> bool:
        return any(step.bodies for step in self.program.steps)

    @cached_property
    def _placing(self) -> Program:
        """The program, with the steps that make kept outputs allocating where those belong."""
        wanted, steps = set(self.keep), []
        for step in reversed(self.program.steps):
            node, makes = step.node, step.place == "device" and not step.bodies
            if makes and not wanted.isdisjoint(node.outputs):
                reused = [0] if operator_of(node).views else node.attributes.get("spare", ())
                wanted.update(node.inputs[i] for i in reused)
                name = node.outputs[0] if len(node.outputs) == 1 else ""
                step = replace(step, call=partial(_making_results, name, step.call))
            steps.append(step)
        return replace(self.program, steps=steps[::-1])

    def compute(self, staged: Sequence[Any], host_inputs: Sequence[Any]) -> Results:
        graph = self.program.graph
        values = dict(zip((*self.staged, *self.host_inputs), (*staged, *host_inputs), strict=True))
        outputs = self._placing(*map(values.get, graph.inputs))
        results = dict(zip(graph.outputs, outputs, strict=True))
        return [results[name] for name in self.fetch], [results[name] for name in self.keep]

    def run(self, context: StreamContext, staged: list[Any], host_inputs: list[Any]) -> Results:
        """With no graph. It returns after the one wait."""
        if not self.program.steps:
            return [], []
        results = self._run(context, staged, host_inputs)
        context.pool.settle()
        return results

    def _run(self, context: StreamContext, staged: list[Any], host_inputs: list[Any]) -> Results:
        # A loop's arrays are counted, which tells whether it is short enough to capture.
        pool = context.pool
        with cupy.cuda.using_allocator(pool.malloc if self._has_bodies else pool.scratch):
            fetch, keep = self.compute(context.upload(staged), host_inputs)
        if keep:
            keep = _making_results("", owned, context.upload(keep), [*staged, *self.program.slots])
        return context.download(fetch, always_wait=True), keep


def _making_results(name: str, call: Callable[..., Any], *inputs: Any) -> Any:
    allocate = (context := streams.current()).for_results
    if name in (buffers := destinations.get()) and not context.capture:
        allocate = partial(_prefer, [buffers[name]], allocate)
    with cupy.cuda.using_allocator(allocate):
        return call(*inputs)


def _prefer(unused: list[Any], allocate: Allocator, size: int) -> cupy.cuda.MemoryPointer:
    """A step's first array of the buffer's size is nearly always its result."""
    return unused.pop().data if unused and unused[0].nbytes == size else allocate(size)
