"""One session's hold on a GPU: its memory pools and its idle stream contexts."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cupy
import numpy as np

from gpurt.devices.cuda.support import current
from gpurt.devices.cuda.support.graph_cache import GraphCache
from gpurt.devices.cuda.support.launch import capability, launch_flat
from gpurt.devices.cuda.support.pool import Pool
from gpurt.devices.cuda.support.streams import KernelError, StreamContext
from gpurt.errors import DeviceError, Error, InputError, OutOfMemoryError

FORKED = (
    "CUDA cannot be used in a process that was forked after its parent used it; "
    "start processes with the 'spawn' method"
)
_NO_MEMORY = 2  # the same status in the runtime and the driver
CUDA_ERRORS = (
    cupy.cuda.runtime.CUDARuntimeError,
    cupy.cuda.driver.CUDADriverError,
    cupy.cuda.compiler.CompileException,
)


def as_device_error(error: Exception, index: int) -> DeviceError:
    """Ours in place of a MemoryError or one of CUDA_ERRORS."""
    if isinstance(error, MemoryError) or getattr(error, "status", 0) == _NO_MEMORY:
        return OutOfMemoryError(f"cuda:{index}: out of memory: {error}")
    return DeviceError(f"cuda:{index}: {error}")


class Gpu:
    def __init__(self, index: int) -> None:
        self.index = index
        self.idle: list[StreamContext] = []
        self._pid = os.getpid()
        with self.selected():
            # Pools of its own let a dropped session give memory back, even if a result lives on.
            self.pool, self.pinned = Pool(), cupy.cuda.PinnedMemoryPool()
            self.total_bytes = cupy.cuda.runtime.memGetInfo()[1]
        weakref.finalize(self, self.pool.trim).atexit = False
        # This fails here, not in the first run, if nothing can be compiled.
        with self.stream_context() as context:
            launch_flat("status.cu", "require_all", 1, context.status, context.status, np.int32(0))
            context.wait()
            self.has_bfloat16 = capability() >= 80

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Make this GPU current for the thread, and report CUDA's failures as ours."""
        if os.getpid() != self._pid:
            raise DeviceError(FORKED)
        try:
            with current.device(self.index):
                yield
        except (MemoryError, *CUDA_ERRORS) as error:
            raise as_device_error(error, self.index) from error

    def release_memory(self) -> None:
        """Give back the captured graphs and the memory that no run is using."""
        contexts = []
        with self.selected():
            with suppress(IndexError):
                while True:
                    contexts.append(self.idle.pop())
            for context in contexts:
                context.graphs = GraphCache(context.graphs.budget)
            self.idle += contexts
            self.pool.trim()

    @contextmanager
    def stream_context(self, callers_stream: bool = False) -> Iterator[StreamContext]:
        """Borrow a stream context. The block must end with its work waited for, unless it raises.

        A run that takes or returns device arrays goes on the caller's stream, so that it is
        ordered with the caller's other work on them.
        """
        with self.selected():
            try:
                context = self.idle.pop()
            except IndexError:
                context = StreamContext(self.pool, self.pinned, self.total_bytes // 16)
            context.errors = {}
            stream = cupy.cuda.get_current_stream() if callers_stream else context.stream
            try:
                with context.active(stream):
                    try:
                        yield context
                    except (Error, MemoryError, KeyboardInterrupt):
                        context.finish()  # an earlier error is the likelier cause
                        raise
            except KernelError as error:
                self.idle.append(context)
                raise InputError(str(error)) from None
            except (Error, MemoryError, KeyboardInterrupt):
                self.idle.append(context)
                raise
            self.idle.append(context)
