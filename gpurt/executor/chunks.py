"""Run a large batch of a row-wise plan in chunks.

On the CPU a chunk stays in the cache from the first step to the last, and threads take a chunk
each. On the GPU each thread has a stream of its own, so one chunk is staged while another is copied
and a third is computed. Either way, memory no longer grows with the batch.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.devices import threads
from gpurt.errors import DeviceError, OutOfMemoryError
from gpurt.graph import Graph
from gpurt.passes.analyses.rows import Rows
from gpurt.types import TensorType

_UNKNOWN_GROWTH = 16  # how much larger than the feeds a value of unknown size is taken to be


class Chunking(NamedTuple):
    rows: int  # in each chunk
    at_once: int  # chunks in progress

    @classmethod
    def of(cls, rows: int, size: int, workers: int) -> Chunking:
        return cls(min(size, rows), min(workers, -(-rows // size)))


class Footprint:
    """The most memory that one row's values take at a time."""

    def __init__(self, graph: Graph, rows: Mapping[str, Rows]) -> None:
        sizes = {name: _row_bytes(graph, name, own) for name, own in rows.items()}
        last_use = {name: i for i, node in enumerate(graph.nodes) for name in node.inputs}
        live = self._known = sum(sizes[name] or 0 for name in graph.inputs)
        for i, node in enumerate(graph.nodes):
            live += sum(sizes.get(name) or 0 for name in node.outputs)
            self._known = max(self._known, live)
            live -= sum(sizes.get(name) or 0 for name in set(node.inputs) if last_use[name] == i)
        self._complete = None not in sizes.values()

    def row_bytes(self, feeds: list[Any]) -> int:
        unknown = 0 if self._complete else _UNKNOWN_GROWTH * feed_row_bytes(feeds)
        return max(self._known + unknown, 1)


def feed_row_bytes(feeds: list[Any]) -> int:
    return max(sum(x.nbytes for x in feeds) // max(len(feeds[0]), 1), 1)


def _row_bytes(graph: Graph, name: str, rows: Rows) -> int | None:
    type_ = graph.types[name]
    if not isinstance(type_, TensorType):
        return 0
    shape = type_.shape and (*type_.shape[: rows.axis], rows.repeat, *type_.shape[rows.axis + 1 :])
    size = TensorType(type_.dtype, shape).size
    return None if size is None else size * dtypes.storage(type_.dtype).itemsize


def run_in_chunks(
    run: Callable[[list[Any]], list[Any]],
    feeds: list[Any],
    chunking: Chunking,
    finish: Callable[[], None] = lambda: None,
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


def _run(
    run: Callable[[list[Any]], list[Any]], feeds: list[Any], size: int, workers: int
) -> list[Any]:
    rows, outputs, lock = len(feeds[0]), list[Any](), threading.Lock()

    def task(index: int) -> None:
        span = slice(index * size, (index + 1) * size)
        results = run([x[span] for x in feeds])
        with lock:
            outputs[:] = outputs or [_room_for(result, rows) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[span] = result

    threads.spread(task, -(-rows // size), workers)
    return outputs


def _room_for(result: Any, rows: int) -> Any:
    if type(result) is list:
        return [None] * rows
    try:
        return np.empty_like(result, shape=(rows, *result.shape[1:]), order="C")  # or CuPy's
    except MemoryError as error:
        raise DeviceError(f"out of memory for an output of {rows:,} rows: {error}") from error
