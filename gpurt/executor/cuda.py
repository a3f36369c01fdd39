"""Run a graph on the GPU: host work, one upload, the device's part, one download, host work."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt import dtypes
from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.cuda.support import streams
from gpurt.devices.cuda.support.gpu import Gpu
from gpurt.devices.cuda.support.namespace import CudaNamespace
from gpurt.errors import OutOfMemoryError
from gpurt.executor import replay
from gpurt.executor.chunks import Chunking, Footprint, feed_row_bytes, run_in_chunks
from gpurt.executor.compiler import DEVICE, HOST, Device, Order, compile_program
from gpurt.executor.job import Job
from gpurt.executor.ownership import owned
from gpurt.executor.program import Program
from gpurt.graph import Graph
from gpurt.ops.registry import is_random
from gpurt.passes.analyses import placement
from gpurt.passes.analyses.rows import is_batch, trace_rows
from gpurt.passes.fusions.views import fuse_views
from gpurt.types import element, is_host_only

_CHUNK_FEED_BYTES = 8 << 20  # enough for a copy at full speed, and few enough to stage in the cache
_PADDED_BYTES = 16 << 20  # a batch with more values than this is no longer small
_FREE_PADDING_BYTES = 512 << 10  # or an eighth of the feeds, if that is more
_MAX_WORKERS = 8  # threads that stage chunks; a few are needed to keep up with the bus


class Constants:
    """A session's constants on the device. Plans that share one share its copy."""

    def __init__(self) -> None:
        self._copies = weakref.WeakValueDictionary[tuple[int, Order], Any]()

    def __call__(self, array: np.ndarray, order: Order = None) -> Any:
        if (copy := self._copies.get((id(array), order))) is None:
            stored = np.asarray(array.transpose(order) if order else array, order="C")
            copy = cupy.empty(stored.shape, array.dtype)
            copy.set(stored)
            copy = copy.transpose(np.argsort(order).tolist()) if order else copy
            self._copies[id(array), order] = copy
            weakref.finalize(copy, lambda _: None, array)  # while it lives, the id stays taken
        return copy


class Route(NamedTuple):
    """Where a run's values go, which depends on whether its outputs are wanted on the device."""

    job: Job
    host_feeds: list[str]  # the feeds that the host reads, even if they arrive on the device
    stay: list[str]  # the outputs that are handed over on the device


def _route(graph: Graph, programs: list[Program], host_inputs: set[str], stay: list[str]) -> Route:
    before, core, after = (program.graph for program in programs)
    on_device = set(stay)
    on_host = {*after.inputs, *(name for name in graph.outputs if name not in on_device)}
    job = Job(
        programs[1],
        staged=[name for name in core.inputs if name not in host_inputs],
        host_inputs=[name for name in core.inputs if name in host_inputs],
        fetch=[name for name in core.outputs if name in on_host],
        keep=[name for name in core.outputs if name in on_device],
    )
    read = {*before.inputs, *host_inputs, *on_host}
    return Route(job, [name for name in graph.inputs if name in read], stay)


class CudaPlan:
    def __init__(
        self,
        graph: Graph,
        host: CpuNamespace,
        gpu: Gpu,
        constants: Constants,
        optimize: bool,
        cuda_graphs: bool,
    ) -> None:
        self.graph, self._gpu = graph, gpu
        self._replays = optimize and cuda_graphs and not any(map(is_random, graph.nodes))
        self._workers = min(max(host.threads, 2), _MAX_WORKERS)
        on_host = placement.host_nodes(graph)
        before, core, after = placement.split(graph, on_host)
        host_inputs = placement.read_on_host(core, on_host)
        sides = {name: HOST if name in host_inputs else DEVICE for name in core.inputs}

        xp = CudaNamespace(host.threads, host.allow_tf32)
        device = Device(xp, constants, _upload, _download)
        fused = fuse_views(core, leave=on_host) if optimize else core
        with gpu.stream_context() as context:
            middle = compile_program(fused, host, device, on_host, sides)
            context.wait()
            gpu.pinned.free_all_blocks()
        self.programs = [compile_program(before, host), middle, compile_program(after, host)]

        staying = [name for name in dict.fromkeys(graph.outputs) if _may_stay(name, graph)]
        self._routes = {
            False: _route(graph, self.programs, host_inputs, []),
            True: _route(graph, self.programs, host_inputs, staying),
        }
        fixed = graph.constants.keys() & graph.outputs
        self._constant_outputs = {name: graph.constants[name] for name in fixed}
        self._repeats = len(set(graph.outputs)) < len(graph.outputs)

        rows = trace_rows(graph) if optimize else None
        self._footprint = Footprint(rows) if rows else None
        edges = rows.types_of([*core.inputs, *core.outputs]) if rows and not host_inputs else []
        self._pads = bool(edges) and all(type_ and is_batch(type_) for type_ in edges)

    @np.errstate(all="ignore")
    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        def whole(batch: list[Any]) -> list[Any]:
            with suppress(OutOfMemoryError):
                return self._run(batch, device_feeds, device_outputs)
            self._gpu.release_memory()  # only now, since the error held the failed run's arrays
            return self._run(batch, device_feeds, device_outputs)

        if not self._footprint or not (chunking := self.chunking(feeds, len(feeds[0]))):
            return whole(feeds)
        if not device_feeds and not device_outputs:
            return run_in_chunks(whole, feeds, chunking)
        # With nothing to overlap, a batch is cut up only if it does not fit.
        with self._gpu.selected():
            return run_in_chunks(whole, feeds, Chunking(len(feeds[0]), 1), _wait_for_callers_stream)

    def chunking(self, feeds: list[Any], rows: int) -> Chunking | None:
        if self._footprint is None or rows <= 1:
            return None
        size = self.chunk_rows(rows, self._footprint.row_bytes(feeds), feed_row_bytes(feeds))
        return Chunking.of(rows, size, self._workers)

    def chunk_rows(self, rows: int, row_bytes: int, feed_bytes: int) -> int:
        """How many rows of a host batch go at a time: a power of two, so that chunks replay."""
        fitting = self._gpu.total_bytes // 4 // self._workers // row_bytes
        most = max(min(fitting, _CHUNK_FEED_BYTES // feed_bytes), 1)
        return rows if rows <= most else 1 << most.bit_length() - 1

    def _run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        before, _, after = self.programs
        job, host_feeds, stay = self._routes[device_outputs]
        given = dict(zip(self.graph.inputs, feeds, strict=True))
        host = given | self._constant_outputs
        with self._gpu.stream_context(callers_stream=device_feeds or device_outputs) as context:
            if device_feeds:
                copies = context.download([given[name] for name in host_feeds])
                host.update(zip(host_feeds, copies, strict=True))
            host |= _call(before, host)

            staged = [given[name] if name in given else host[name] for name in job.staged]
            host_inputs = [host[name] for name in job.host_inputs]
            if self._replays and job.program.steps:
                padded = self._padded_rows(feeds)
                rows = len(feeds[0]) if padded else 0
                fetched, kept = replay.run(job, context, staged, host_inputs, rows, padded)
            else:
                fetched, kept = job.run(context, staged, host_inputs)
            host.update(zip(job.fetch, fetched, strict=True))
            host |= _call(after, host)

            results = host | dict(zip(job.keep, kept, strict=True))
            if others := [name for name in stay if name not in job.keep]:
                placed = owned(context.upload([given.get(n, host[n]) for n in others]), feeds)
                results.update(zip(others, placed, strict=True))
                context.finish()
            outputs = [results[name] for name in self.graph.outputs]
            if device_outputs and len(kept) < len(outputs):
                outputs = owned(outputs, feeds)
                if self._repeats:  # the copy of a value that was asked for twice is still to come
                    context.finish()
            return outputs

    def _padded_rows(self, feeds: list[Any]) -> int:
        """The rows of the graph that serves this batch among others, or 0 if it needs its own."""
        if not self._pads or not self._footprint or set(map(len, feeds)) != {rows := len(feeds[0])}:
            return 0
        if rows == 1:
            return 1
        if not 0 < (nbytes := rows * self._footprint.row_bytes(feeds)) <= _PADDED_BYTES:
            return 0
        bits = (rows - 1).bit_length()
        if nbytes > _FREE_PADDING_BYTES:
            free_rows = _FREE_PADDING_BYTES // feed_row_bytes(feeds)
            bits = max(min(bits, free_rows.bit_length() - 1), bits - 4, 0)
        return -(-rows >> bits) << bits


def _wait_for_callers_stream() -> None:
    cupy.cuda.get_current_stream().synchronize()


def _call(program: Program, values: dict[str, Any]) -> dict[str, Any]:
    if not program.steps:
        return {}
    results = program(*[values[name] for name in program.graph.inputs])
    return dict(zip(program.graph.outputs, results, strict=True))


def _upload(*values: Any) -> tuple[Any, ...]:
    return tuple(streams.current().upload(values))


def _download(*values: Any) -> tuple[Any, ...]:
    return tuple(streams.current().download(values))


def _may_stay(name: str, graph: Graph) -> bool:
    """Whether an output can be handed over on the device: CuPy lacks the narrow types."""
    type_ = graph.types[name]
    return not is_host_only(type_) and not dtypes.is_narrow(element(type_))
