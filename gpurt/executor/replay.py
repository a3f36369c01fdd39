"""Capture the device's part of a run as a CUDA graph the second time that it is met, and replay it.

A graph holds raw addresses, so each has its own memory pool and its own buffers for the inputs
and outputs. The copies to and from the host are part of it: a warm run is one launch and one wait.
Whatever the host computes from shapes is done once, during capture.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from gpurt.devices.cuda.support.gpu import CUDA_ERRORS
from gpurt.devices.cuda.support.packing import Layout, copy_async, copy_padded
from gpurt.devices.cuda.support.streams import ALIGNMENT, NotCapturableError, StreamContext
from gpurt.errors import Error
from gpurt.executor.ownership import owned
from gpurt.executor.program import Program
from gpurt.forks import cached_property
from gpurt.limits import SHAPE_LIKE

MAX_GRAPHS = 16  # for each stream context
_RUNS_TO_DISPLACE = 32
_NEVER = -math.inf
_MAX_REMEMBERED = 256  # keys without a graph
# A replay copies its device inputs and outputs; past this size, that costs more than it saves.
_MAX_DEVICE_BYTES = 4 << 20
_MAX_HOST_BYTES = 64 << 20
_MAX_ARRAYS = 20_000  # made by one run; a graph would hold every step of a long loop

Results = tuple[list[Any], list[Any]]  # the outputs that a job fetches, and those that it keeps


@dataclass(frozen=True, eq=False)
class Job:
    """The device's part of a plan, and where each of its inputs and outputs belongs."""

    program: Program
    staged: list[str]  # inputs for the device
    host_inputs: list[str]  # inputs that the host reads, such as shapes and trip counts
    fetch: list[str]  # outputs for the host
    keep: list[str]  # outputs that are handed over on the device

    @cached_property
    def rows_are_fixed(self) -> bool:
        """Whether only the first length of each staged input can change from run to run."""
        shapes = [self.program.graph.tensor(name).shape for name in self.staged]
        return all(shape and all(isinstance(dim, int) for dim in shape[1:]) for shape in shapes)

    def compute(self, staged: Sequence[Any], host_inputs: Sequence[Any]) -> Results:
        graph = self.program.graph
        values = dict(zip((*self.staged, *self.host_inputs), (*staged, *host_inputs), strict=True))
        outputs = self.program(*map(values.get, graph.inputs))
        results = dict(zip(graph.outputs, outputs, strict=True))
        return [results[name] for name in self.fetch], [results[name] for name in self.keep]

    def run(self, context: StreamContext, staged: list[Any], host_inputs: list[Any]) -> Results:
        """Step by step, with no graph. It returns after the one wait."""
        if not self.program.steps:
            return [], []
        fetch, keep = self.compute(context.upload(staged), host_inputs)
        kept = owned(context.upload(keep), [*staged, *self.program.slots]) if keep else []
        return context.download(fetch, always_wait=True), kept


class Replay:
    """One captured run. With `rows`, its arrays have that many and it serves smaller batches."""

    def __init__(
        self, job: Job, context: StreamContext, staged: list[Any], host_inputs: list[Any], rows: int
    ) -> None:
        self._job, self._rows = job, rows  # the graph reads the job's constants
        self._on_host = [i for i, x in enumerate(staged) if type(x) is np.ndarray]
        self._on_device = [i for i in range(len(staged)) if i not in self._on_host]
        shapes = [(rows, *x.shape[1:]) if rows else x.shape for x in staged]
        blanks = [np.broadcast_to(staged[i].dtype.type(0), shapes[i]) for i in self._on_host]
        layout = Layout.of(blanks, ALIGNMENT)
        pinned = context.pinned.malloc(layout.nbytes)
        self._staging = layout.host_views(pinned)

        with context.capturing() as self._capture:
            memory = context.pool.malloc(layout.nbytes)
            copy_async(memory.ptr, pinned.ptr, layout.nbytes)
            self._buffers = [cupy.empty(shapes[i], staged[i].dtype) for i in self._on_device]
            arrays = [*layout.device_views(memory), *self._buffers]
            inputs = dict(zip((*self._on_host, *self._on_device), arrays, strict=True))
            ordered = [inputs[i] for i in range(len(staged))]
            fetch, keep = job.compute(ordered, [x.copy() for x in host_inputs])
            self._kept = context.upload(keep)
            downloads = [y for y in fetch if type(y) is cupy.ndarray]
            *views, self._status = context.queue_download(downloads)
        self._fetched = [views.pop(0) if type(y) is cupy.ndarray else y for y in fetch]
        self._errors = dict(context.errors)
        self.nbytes = self._capture.pool.total_bytes()

    def __call__(self, context: StreamContext, staged: list[Any], rows: int) -> Results:
        # Spare rows repeat a real one, so that they can raise no error of their own.
        on_host = [staged[i] for i in self._on_host] if self._buffers else staged
        if rows < self._rows:
            for view, x in zip(self._staging, on_host, strict=True):
                view[:rows], view[rows:] = x, x[-1]
        else:
            for view, x in zip(self._staging, on_host, strict=True):
                view[...] = x
        if self._buffers:
            copy_padded([staged[i] for i in self._on_device], self._buffers, bool(rows))
        context.errors = dict(self._errors)  # so that an interrupted run still clears its status
        self._capture.graph.launch()
        span = slice(rows) if rows else ...
        kept = [y[span].copy() for y in self._kept]
        context.wait()
        context.check(self._status)
        return [y[span].copy() for y in self._fetched], kept


def run(
    job: Job,
    context: StreamContext,
    staged: list[Any],
    host_inputs: list[Any],
    rows: int,
    padded: int,
    budget: int,
) -> Results:
    """Run the job, by replay if possible. Its `rows` are `padded`, unless both are 0."""
    if (key := _key(job, staged, host_inputs, padded)) is None:
        return job.run(context, staged, host_inputs)
    graphs: OrderedDict[Hashable, Replay] = context.graphs
    if key in graphs:
        graphs.move_to_end(key)
        return graphs[key](context, staged, rows)

    # A capture costs several runs, so a key has to earn the place of another. One that fails is
    # tried again after twice as many runs.
    runs, needed = context.met.get(key, 0), 1 if len(graphs) < MAX_GRAPHS else _RUNS_TO_DISPLACE
    if runs >= needed and int(runs).bit_count() == 1:
        try:
            if (captured := Replay(job, context, staged, host_inputs, padded)).nbytes > budget:
                raise NotCapturableError
            graphs[key] = captured
            del context.met[key]
        except NotCapturableError:
            context.met[key] = _NEVER
        except (Error, MemoryError, *CUDA_ERRORS):
            pass  # the job has run before, so the device was full or another thread was in the way
        while len(graphs) > MAX_GRAPHS or sum(graph.nbytes for graph in graphs.values()) > budget:
            graphs.popitem(last=False)
        if key in graphs:
            return graphs[key](context, staged, rows)

    before = context.pool.requests
    fetched, kept = job.run(context, staged, host_inputs)
    short = context.pool.requests - before <= _MAX_ARRAYS
    worthwhile = short and _is_worth_capturing([*staged, *fetched, *kept])
    context.met[key] = context.met.get(key, 0) + 1 if worthwhile else _NEVER
    if len(context.met) > _MAX_REMEMBERED:
        del context.met[next(iter(context.met))]
    return fetched, kept


def _key(job: Job, staged: list[Any], host_inputs: list[Any], padded: int) -> Hashable | None:
    """All that the host's side of the run can depend on."""
    for x in host_inputs:
        if type(x) is not np.ndarray or x.size > SHAPE_LIKE or x.dtype == object:
            return None
    if padded and job.rows_are_fixed:
        return job, padded, *map(type, staged)
    try:
        shapes = [(type(x), x.shape[1:] if padded else x.shape) for x in staged]
    except AttributeError:  # a sequence, or an empty optional
        return None
    return job, padded, *shapes, *[(x.shape, x.tobytes()) for x in host_inputs]


def _is_worth_capturing(values: list[Any]) -> bool:
    if not all(isinstance(x, np.ndarray | cupy.ndarray) for x in values):
        return False
    on_device = sum(x.nbytes for x in values if type(x) is cupy.ndarray)
    return on_device <= _MAX_DEVICE_BYTES and sum(x.nbytes for x in values) <= _MAX_HOST_BYTES
