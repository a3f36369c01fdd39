"""Buffers and streams on a GPU, outside any run. Work goes on CuPy's current stream."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from gpurt import dtypes
from gpurt.devices.cuda.support import current, streams
from gpurt.devices.cuda.support.arenas import ALIGNMENT
from gpurt.devices.cuda.support.gpu import CUDA_ERRORS, as_device_error
from gpurt.devices.cuda.support.packing import copy_async
from gpurt.errors import UnsupportedError
from gpurt.executor.job import destinations
from gpurt.ort.errors import Misuse
from gpurt.ort.memory import address_of


@contextmanager
def selected(index: int) -> Iterator[None]:
    try:
        with current.device(index):
            yield
    except (MemoryError, *CUDA_ERRORS) as error:
        raise as_device_error(error, index) from error


@contextmanager
def on_stream(index: int, address: int, wait: bool) -> Iterator[None]:
    """Make a caller's stream the current one. With `wait`, its work so far is finished first."""
    with selected(index):
        stream = cupy.cuda.Stream.from_external(
            SimpleNamespace(__cuda_stream__=lambda: (0, address))
        )
        if wait:
            stream.synchronize()
        with stream:
            yield


@contextmanager
def writing_to(index: int, buffers: Mapping[str, Any], feeds: Iterable[Any]) -> Iterator[None]:
    """Let a run on a GPU make outputs right in those of their buffers that nothing else shares."""
    arrays = [x for x in (*buffers.values(), *feeds) if type(x) is not np.ndarray]
    dense = all(type(x) is cupy.ndarray and x.flags.c_contiguous for x in arrays)
    spans = np.array([(x.data.ptr, x.data.ptr + x.nbytes) for x in arrays if dense], np.uint64)

    def is_free(y: Any) -> bool:
        if not dense or type(y) is not cupy.ndarray or y.data.device_id != index:
            return False
        overlaps = (spans[:, 0] < y.data.ptr + y.nbytes) & (y.data.ptr < spans[:, 1])
        return y.data.ptr % ALIGNMENT == 0 and np.count_nonzero(overlaps) == 1

    token = destinations.set({name: y for name, y in buffers.items() if is_free(y)})
    try:
        yield
    finally:
        destinations.reset(token)


def wait_for_device(index: int) -> None:
    with selected(index):
        streams.wait_for_device()


def empty(index: int, dtype: np.dtype, shape: tuple[int, ...]) -> cupy.ndarray:
    with selected(index):
        return _array(shape, dtype, None)


def view(index: int, dtype: np.dtype, shape: tuple[int, ...], address: int) -> cupy.ndarray:
    runtime = cupy.cuda.runtime
    with selected(index):
        # A kernel that read from elsewhere would leave CUDA broken for the rest of the process.
        found = runtime.pointerGetAttributes(address)
        elsewhere = found.type == runtime.memoryTypeDevice and found.device != index
        if elsewhere or found.type == runtime.memoryTypeUnregistered:
            raise Misuse(f"buffer_ptr is {address:#x}, which is not memory of cuda:{index}")
        memory = cupy.cuda.UnownedMemory(address, math.prod(shape) * dtype.itemsize, None, index)
        return _array(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def from_dlpack(data: Any) -> cupy.ndarray:
    with selected(data.__dlpack_device__()[1]):
        return cupy.from_dlpack(data)


def copy_all(index: int, pairs: Sequence[tuple[Any, Any]]) -> None:
    with selected(index):
        for target, source in pairs:
            if address_of(target) != address_of(source):
                copy_async(address_of(target), address_of(source), target.nbytes)
        cupy.cuda.get_current_stream().synchronize()


def _array(shape: tuple[int, ...], dtype: np.dtype, memory: Any) -> cupy.ndarray:
    try:
        return cupy.ndarray(shape, dtype, memory)
    except ValueError as error:
        raise UnsupportedError(f"{dtypes.name(dtype)} on a GPU: {error}") from error
