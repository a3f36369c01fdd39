"""Run a large batch of a row-wise plan in chunks.

On the CPU a chunk stays in the cache from the first step to the last, and threads take a chunk
each. On the GPU each thread has a stream of its own, so one chunk is staged while another is copied
and a third is computed. Either way, memory no longer grows with the batch.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.devices import threads
from gpurt.errors import MISFITS, DeviceError, OutOfMemoryError
from gpurt.executor.termination import watched, watching
from gpurt.graph import Graph
from gpurt.limits import REMEMBERED
from gpurt.passes.analyses.rows import BATCH
from gpurt.symbols import Dim, bindings, is_nonnegative, quotient, substitute, symbols_in
from gpurt.types import TensorType, Type

_MAX_PEAKS = 16
_UNKNOWN_GROWTH = 16  # how much larger than the feeds a value of unknown size is taken to be

Run = Callable[[list[Any]], list[Any]]  # from feeds to outputs


class Chunking(NamedTuple):
    rows: int  # in each chunk
    at_once: int  # chunks in progress

    @classmethod
    def of(cls, rows: int, size: int, workers: int) -> Chunking:
        return cls(min(size, rows), min(workers, -(-rows // size)))


class Footprint:
    """The most memory that one row's values take at a time, in a graph traced for its rows."""

    def __init__(self, graph: Graph) -> None:
        names, known = [*graph.inputs, *graph.producers()], graph.input_symbols()
        sizes = {name: _row_bytes(graph.types[name]) for name in names}
        self._complete = known >= symbols_in(sizes.values())
        sizes = {name: n for name, n in sizes.items() if known >= symbols_in([n])}
        last_use = {name: i for i, node in enumerate(graph.nodes) for name in node.inputs}
        live = sum(sizes.get(name, 0) for name in graph.inputs)
        peaks = [live]  # which is the highest depends on the inputs' other lengths
        for i, node in enumerate(graph.nodes):
            live += sum(sizes.get(name, 0) for name in node.outputs)
            if not any(is_nonnegative(peak - live) for peak in peaks):
                peaks = [peak for peak in peaks[:_MAX_PEAKS] if not is_nonnegative(live - peak)]
                peaks.append(live)
            live -= sum(sizes.get(name, 0) for name in set(node.inputs) if last_use[name] == i)
        self._measured = lru_cache(REMEMBERED)(partial(_highest, peaks, graph.input_shapes()))
        self._fixed = None if symbols_in(peaks) else self._measured(*[()] * len(graph.inputs))

    def row_bytes(self, feeds: list[Any]) -> int:
        known = self._fixed or self._measured(*[(1, *x.shape[1:]) for x in feeds])
        return max(known + (0 if self._complete else _UNKNOWN_GROWTH * feed_row_bytes(feeds)), 1)


def feed_row_bytes(feeds: list[Any]) -> int:
    return max(sum(x.nbytes for x in feeds) // max(len(feeds[0]), 1), 1)


def _row_bytes(type_: Type) -> Dim:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return 0
    size = quotient(math.prod(type_.shape), BATCH) or 0
    return size * dtypes.storage(type_.dtype).itemsize


def _highest(peaks: list[Dim], shapes: Any, *actual: tuple[int, ...]) -> int:
    known = bindings(shapes, actual)
    try:
        return max(n for peak in peaks if isinstance(n := substitute(peak, known), int))
    except MISFITS:  # the run will say what is wrong with these shapes
        return 0


def run_in_chunks(
    run: Run, feeds: list[Any], chunking: Chunking, finish: Callable[[], None] = lambda: None
) -> list[Any]:
    """`run` on a chunk at a time. When memory runs out, it tries again with fewer at once.

    `finish` is called once chunks' results have been copied into place.
    """
    rows, (size, workers) = len(feeds[0]), chunking
    if any(len(x) != rows for x in feeds):  # they broadcast, or else the plan says what is wrong
        return run(feeds)
    while True:
        try:
            if rows <= size:
                return run(feeds)
            outputs = _run(run, feeds, size, workers)
            finish()
            return outputs
        except OutOfMemoryError:
            if min(size, rows) <= 1:
                raise
        size, workers = max(min(size, rows) // 4, 1), 1


def _run(run: Run, feeds: list[Any], size: int, workers: int) -> list[Any]:
    rows, outputs, lock = len(feeds[0]), list[Any](), threading.Lock()

    def task(index: int) -> None:
        span = slice(index * size, (index + 1) * size)
        results = run([x[span] for x in feeds])
        with lock:
            outputs[:] = outputs or [_room_for(result, rows) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[span] = result

    threads.spread(partial(watching, watched.get(), task), -(-rows // size), workers)
    return outputs


def _room_for(result: Any, rows: int) -> Any:
    if type(result) is list:
        return [None] * rows
    try:
        return np.empty_like(result, shape=(rows, *result.shape[1:]), order="C")  # or CuPy's
    except MemoryError as error:
        raise DeviceError(f"out of memory for an output of {rows:,} rows: {error}") from error
