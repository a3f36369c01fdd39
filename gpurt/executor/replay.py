"""Capture the device's part of a run as a CUDA graph the second time that it is met, and replay it.

The copies to and from the host are part of it: a warm run is one launch and one wait. Whatever the
host computes from shapes is done once, during capture.

A graph holds raw addresses. So small device arrays are copied to and from its own. Large ones stay
where they are, and their addresses are part of the key: `banks.py` makes those come round again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import cupy
import numpy as np

from gpurt.devices.cuda.support.arenas import ALIGNMENT, NotCapturableError
from gpurt.devices.cuda.support.banks import Claim, identity
from gpurt.devices.cuda.support.gpu import CUDA_ERRORS
from gpurt.devices.cuda.support.packing import Layout, copy_async, copy_padded
from gpurt.devices.cuda.support.streams import StreamContext
from gpurt.errors import Error
from gpurt.executor.job import Job, Results
from gpurt.limits import SHAPE_LIKE

_IN_PLACE_BYTES = 256 << 10  # of device feeds; fewer are copied for next to nothing
_MAX_COPIED_BYTES = 4 << 20  # of device feeds and results
_MAX_HOST_BYTES = 64 << 20
_MAX_ARRAYS = 20_000  # made by one run; a graph would hold every step of a long loop


class Replay:
    """One captured run. With `rows`, its arrays have that many and it serves smaller batches.

    With a `claim` it serves only that bank, and reads the feeds `in_place` where they lie now.
    """

    def __init__(
        self,
        job: Job,
        context: StreamContext,
        staged: list[Any],
        host_inputs: list[Any],
        rows: int,
        claim: Claim | None = None,
        in_place: Sequence[int] = (),
    ) -> None:
        self._rows = rows
        self._on_host = [i for i, x in enumerate(staged) if type(x) is np.ndarray]
        self._copied = sorted(set(range(len(staged))).difference(self._on_host, in_place))
        shapes = [(rows, *x.shape[1:]) if rows else x.shape for x in staged]
        blanks = [np.broadcast_to(staged[i].dtype.type(0), shapes[i]) for i in self._on_host]
        layout, edges = Layout.of(blanks, ALIGNMENT), context.graphs.edges

        with context.capturing(claim.malloc if claim else edges.malloc) as self._capture:
            pinned = context.graphs.pinned.malloc(layout.nbytes)
            self._staging = layout.host_views(pinned)
            memory = context.pool.malloc(layout.nbytes)
            copy_async(memory.ptr, pinned.ptr, layout.nbytes)
            with cupy.cuda.using_allocator(edges.malloc):
                self._buffers = [cupy.empty(shapes[i], staged[i].dtype) for i in self._copied]
            arrays = [*layout.device_views(memory), *self._buffers]
            own = dict(zip((*self._on_host, *self._copied), arrays, strict=True))
            ordered = [own.get(i, x) for i, x in enumerate(staged)]
            fetch, keep = job.compute(ordered, [x.copy() for x in host_inputs])
            keep = context.upload(keep)
            with cupy.cuda.using_allocator(context.for_results):
                self._banked = _banked(keep, claim) if claim else []
                self._kept = [y if edges.holds(y.data.ptr) else y.copy() for y in keep if not claim]
            downloads = [y for y in fetch if type(y) is cupy.ndarray]
            *views, self._status = context.queue_download(downloads)
        self._fetched = [views.pop(0) if type(y) is cupy.ndarray else y for y in fetch]
        self._errors = dict(context.errors)
        self.nbytes = self._capture.nbytes

    def __call__(
        self, context: StreamContext, staged: list[Any], rows: int, claim: Claim | None
    ) -> Results:
        rows = self._rows and rows
        # Spare rows repeat a real one, so that they can raise no error of their own.
        if rows < self._rows:
            for view, i in zip(self._staging, self._on_host, strict=True):
                view[:rows], view[rows:] = staged[i], staged[i][-1]
        else:
            for view, i in zip(self._staging, self._on_host, strict=True):
                view[...] = staged[i]
        if self._buffers:
            copy_padded([staged[i] for i in self._copied], self._buffers, bool(rows))
        context.errors = dict(self._errors)  # so that an interrupted run still clears its status
        self._capture.graph.launch()
        span, kept = slice(rows) if rows else ..., []
        if self._kept:
            with cupy.cuda.using_allocator(context.for_results):
                kept = [y[span].copy() for y in self._kept]
        elif claim:
            kept = [cupy.ndarray(*form, claim.at(*where)) for form, where in self._banked]
        context.wait()
        context.check(self._status)
        return [y[span].copy() for y in self._fetched], kept


def _banked(results: list[Any], claim: Claim) -> list[tuple[Any, Any]]:
    """Give each result a buffer of its own in the bank, and return its form and where that is."""
    found = {}
    for y in results:
        if not y.flags.c_contiguous or y.data.ptr not in claim.places or y.data.ptr in found:
            y, source = cupy.ndarray(y.shape, y.dtype, claim.malloc(y.nbytes)), y
            y[...] = source
        if claim.overflowed:
            raise NotCapturableError
        found[y.data.ptr] = (y.shape, y.dtype), (claim.places[y.data.ptr], y.nbytes)
    return list(found.values())


def run(
    job: Job,
    context: StreamContext,
    staged: list[Any],
    host_inputs: list[Any],
    rows: int,
    padded: int,
) -> Results:
    """Run the job, by replay if possible. Its `rows` are `padded`, unless both are 0."""
    if (key := _key(job, staged, host_inputs, padded)) is None:
        return job.run(context, staged, host_inputs)
    graphs, claim, in_place = context.graphs, None, list[int]()
    choices: list[tuple[Any, ...]] = [(key, padded)]  # each graph that could serve, the best first
    if cupy.ndarray in map(type, staged) and (in_place := _large(staged, graphs.budget // 4)):
        claim = Claim.among(graphs.banks, context.pool, graphs.budget // 2)
        context.for_results = claim.malloc
        places = [identity(staged[i]) for i in in_place]
        exact = _key(job, staged, host_inputs, 0), claim.bank.serial, *places
        choices.insert(0, (exact, 0, claim, in_place))

    for served, (key, *how) in enumerate(choices):
        if (graph := graphs.get(key)) is None and graphs.is_due(key):
            graph = _captured(key, job, context, staged, host_inputs, *how)
            if claim:
                claim.restart()
        if graph is not None:
            results = graph(context, staged, rows, claim)
            if served:
                graphs.count(exact)
            return results

    before = context.pool.requests
    fetched, kept = job.run(context, staged, host_inputs)
    values = [*staged, *fetched, *kept]
    fit = context.pool.requests - before <= _MAX_ARRAYS and _fits_a_graph(values)
    if claim:
        copied = [x for i, x in enumerate(staged) if i not in in_place]
        (graphs.count if fit and _may_copy(copied) else graphs.refuse)(exact)
    (graphs.count if fit and _may_copy(values) else graphs.refuse)(key)
    return fetched, kept


def _captured(key: Hashable, job: Job, context: StreamContext, *rest: Any) -> Replay | None:
    try:
        context.graphs.add(key, Replay(job, context, *rest))
    except NotCapturableError:
        context.graphs.refuse(key)
    except (Error, MemoryError, *CUDA_ERRORS):
        pass  # the job has run before, so the device was full or another thread was in the way
    return context.graphs.get(key)


def _key(job: Job, staged: list[Any], host_inputs: list[Any], padded: int) -> Hashable | None:
    """All that the host's side of the run can depend on."""
    for x in host_inputs:
        if type(x) is not np.ndarray or x.size > SHAPE_LIKE or x.dtype == object:
            return None
    if padded and job.rows_are_fixed:
        return job.serial, padded, *map(type, staged)
    try:
        shapes = [(type(x), x.shape[1:] if padded else x.shape) for x in staged]
    except AttributeError:  # a sequence, or an empty optional
        return None
    return job.serial, padded, *shapes, *[(x.shape, x.tobytes()) for x in host_inputs]


def _large(staged: list[Any], most: int) -> list[int]:
    """The device feeds to read in place. Tokens and masks, which are new in each run, are not."""
    sizes = [x.nbytes if type(x) is cupy.ndarray else 0 for x in staged]
    if not _IN_PLACE_BYTES < sum(sizes) <= most:
        return []
    largest = max(sizes)
    return [i for i, size in enumerate(sizes) if 8 * size >= largest]


def _fits_a_graph(values: list[Any]) -> bool:
    on_host = [x.nbytes for x in values if type(x) is np.ndarray]
    return {*map(type, values)} <= {np.ndarray, cupy.ndarray} and sum(on_host) <= _MAX_HOST_BYTES


def _may_copy(values: list[Any]) -> bool:
    return sum([x.nbytes for x in values if type(x) is cupy.ndarray]) <= _MAX_COPIED_BYTES
