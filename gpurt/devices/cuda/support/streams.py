"""What one run holds on the GPU: a stream, a status word, and its transfers in flight.

Concurrent runs each borrow a stream context of their own, so they share nothing but the constants.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Namespace
from gpurt.devices.cuda.support.arenas import ALIGNMENT, NotCapturableError
from gpurt.devices.cuda.support.graph_cache import GraphCache
from gpurt.devices.cuda.support.packing import Layout, copy_async
from gpurt.devices.cuda.support.pool import Allocator, Pool

_PACKED_BYTES = 1 << 20  # larger results are copied down from where they lie
_POOLED_BYTES = 1 << 28
_MAX_IN_FLIGHT = 1024  # or a long loop would pin a new buffer for its counter in every step
_GRAPH_BYTES, _NODE_BYTES = 256 << 10, 4 << 10  # what the driver is taken to keep for each

_local = threading.local()
_captures, _capture_ended = set[object](), threading.Condition()  # those under way, in any thread


@dataclass
class Capture:
    """A CUDA graph, and the memory that is its alone."""

    graph: Any = None
    nbytes: int = _GRAPH_BYTES
    constants: list[Any] = field(default_factory=list)


class StreamContext:
    def __init__(self, pool: Pool, pinned: cupy.cuda.PinnedMemoryPool, budget: int) -> None:
        self.pool, self.pinned, self._lasting = pool, pinned, pool
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.errors: dict[tuple[str, ...], int] = {}  # this run's messages, and their first code
        self.for_results: Allocator = pool.malloc  # this run's, for outputs that stay on the device
        self.capture: Capture | None = None
        self.resources: dict[str, Any] = {}  # what kernels keep here, such as cuBLAS handles
        self.graphs = GraphCache(budget)
        self._uploads: list[tuple[Any, Any, int]] = []  # of a capture: device, pinned, bytes
        self._in_flight: list[Any] = []
        with self.active(self.stream):
            self.status = cupy.zeros((), np.int32)  # 0, or the first error raised
            self.stream.synchronize()

    @contextmanager
    def active(self, stream: Any) -> Iterator[None]:
        """Make this the thread's stream context, with its work going to `stream`."""
        outer, _local.context = getattr(_local, "context", None), self
        allocate = self.for_results
        try:
            with stream, cupy.cuda.using_allocator(self.pool.malloc):
                yield
        finally:
            _local.context, self.for_results = outer, allocate

    @contextmanager
    def capturing(self, for_results: Allocator | None = None) -> Iterator[Capture]:
        """Record the block's work as a CUDA graph in place of running it.

        The other graphs overwrite its arrays, so only those in `graphs.edges` may outlive it.
        """
        graphs, capture = self.graphs, Capture()
        self.capture, self.pool = capture, Pool(graphs.values.malloc)
        try:
            with (
                graphs.values.afresh(),
                graphs.edges.afresh(),
                graphs.pinned.afresh(),
                _announced(self),
                self.active(self.stream),
            ):
                self.for_results = for_results or self.pool.malloc
                # Relaxed, because the arenas allocate as they go, and so may other threads.
                self.stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
                try:
                    yield capture
                finally:
                    capture.graph = self.stream.end_capture()
            capture.nbytes += self.pool.requests * _NODE_BYTES  # about one kernel for each array
        finally:
            self.pool, self.capture, uploads, self._uploads = self._lasting, None, self._uploads, []
            for memory, staged, nbytes in uploads:
                copy_async(memory.ptr, staged.ptr, nbytes)
            self.wait()

    def upload(self, values: Sequence[Any]) -> list[Any]:
        """The values with every host array among them on the device, after one queued copy."""
        arrays = [x for x in flatten(values) if isinstance(x, np.ndarray)]
        if not arrays:
            return list(values)
        layout = Layout.of(arrays, ALIGNMENT if len(arrays) > 1 else 1)
        staged = self._pin(layout.nbytes)
        for view, array in zip(layout.host_views(staged), arrays, strict=True):
            view[...] = array
        if self.capture:  # the same in every replay, so it is copied once, outside the graph
            memory = self._lasting.malloc(layout.nbytes)
            self._uploads.append((memory, staged, layout.nbytes))
            self.capture.constants.append(memory)
            self.capture.nbytes += memory.mem.size
        else:
            memory = self.pool.malloc(layout.nbytes)
            copy_async(memory.ptr, staged.ptr, layout.nbytes)
            self._in_flight.append(staged)
            if len(self._in_flight) > _MAX_IN_FLIGHT:
                self.wait()
        return substitute(values, np.ndarray, iter(layout.device_views(memory)))

    def download(self, values: Sequence[Any], always_wait: bool = False) -> list[Any]:
        """The values with every device array among them on the host, after one wait."""
        arrays = [x for x in flatten(values) if isinstance(x, cupy.ndarray)]
        if not arrays and not always_wait:
            return list(values)
        if self.capture:
            raise NotCapturableError
        return substitute(values, cupy.ndarray, map(np.ndarray.copy, self.fetch(arrays)))

    def fetch(self, arrays: Sequence[cupy.ndarray]) -> list[np.ndarray]:
        """Wait for the run so far, raise its error if any, and return the arrays, pinned."""
        *views, status = self.queue_download(arrays)
        self.wait()
        self.check(status)
        return views

    def queue_download(self, arrays: Sequence[cupy.ndarray]) -> list[Any]:
        """Pinned arrays that the values will arrive in, then one for the status word or None."""
        arrays = [x if x.flags.c_contiguous else x.copy() for x in arrays]
        arrays += [self.status] if self.errors else []
        layout = Layout.of(arrays)
        staged = (self.graphs.pinned.malloc if self.capture else self._pin)(layout.nbytes)
        packed = len(arrays) > 1 and (self.capture or layout.nbytes <= _PACKED_BYTES)
        target = self.pool.malloc(layout.nbytes) if packed else staged
        for array, (_, _, offset) in zip(arrays, layout.entries, strict=True):
            copy_async(target.ptr + offset, array.data.ptr, array.nbytes)
        if packed:
            copy_async(staged.ptr, target.ptr, layout.nbytes)
        self._in_flight.append(staged)
        views = layout.host_views(staged)
        return views if self.errors else [*views, None]

    def _pin(self, nbytes: int) -> Any:
        """The pool rounds sizes up to powers of two and keeps them, so huge buffers bypass it."""
        if nbytes <= _POOLED_BYTES:
            return self.pinned.malloc(nbytes)
        return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes), 0)

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        self._in_flight.clear()

    def finish(self) -> None:
        """Wait for the run so far, and raise its error if any."""
        self.fetch([])

    def check(self, status: np.ndarray | None) -> None:
        """Raise the error that a downloaded status word names, leaving the stream context clean."""
        if status is not None and (code := int(status)):
            self.status.data.memset_async(0, self.status.nbytes, cupy.cuda.get_current_stream())
            self.wait()
            raise KernelError([text for texts in self.errors for text in texts][code - 1])


class KernelError(Exception):
    """A kernel met bad data. The message already names its node, so no step adds its own name."""


def current() -> StreamContext:
    return _local.context


@contextmanager
def _announced(capturer: StreamContext) -> Iterator[None]:
    try:
        with _capture_ended:
            _captures.add(capturer)
        yield
    finally:
        with _capture_ended:
            _captures.discard(capturer)
            _capture_ended.notify_all()


def wait_for_device() -> None:
    """Wait for every stream of the current GPU, which CUDA forbids while one is being captured."""
    with _capture_ended:
        _capture_ended.wait_for(lambda: not _captures)
        cupy.cuda.runtime.deviceSynchronize()


def error_flag(xp: Namespace, *messages: str) -> tuple[cupy.ndarray, np.int32]:
    """The two arguments with which a kernel can fail the run; see `set_error` in `common.cuh`.

    The code is that of the first message. Those of any others follow it.
    """
    context, texts = current(), tuple(f"{xp.label}: {message}" for message in messages)
    if texts not in context.errors:
        context.errors[texts] = sum(map(len, context.errors)) + 1
    return context.status, np.int32(context.errors[texts])


def flatten(values: Sequence[Any]) -> Sequence[Any]:
    """The values, with sequences opened up."""
    if list not in map(type, values):
        return values
    return [x for value in values for x in (flatten(value) if type(value) is list else [value])]


def substitute(values: Sequence[Any], kind: type, replacements: Iterator[Any]) -> list[Any]:
    """The values, with each of type `kind` replaced in the order of `flatten`."""
    replaced = list(values)
    for i, value in enumerate(values):
        if type(value) is list:
            replaced[i] = substitute(value, kind, replacements)
        elif isinstance(value, kind):
            replaced[i] = next(replacements)
    return replaced
