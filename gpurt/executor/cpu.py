"""Run a graph on the CPU."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.plain import PlainNamespace
from gpurt.devices.switch import LARGE, Rehearsal, Switch
from gpurt.executor.chunks import Chunking, Footprint, run_in_chunks
from gpurt.executor.compiler import compile_program
from gpurt.executor.program import Program
from gpurt.executor.taping import Taped, taped
from gpurt.executor.work import Work
from gpurt.forks import cached_property
from gpurt.graph import Graph, frozen
from gpurt.ops.registry import is_random
from gpurt.passes.analyses.rows import trace_rows

_CACHE_BYTES = 2 << 20  # for one chunk's values
_MEMORY_BYTES = 128 << 20  # for all the chunks in progress
_USEFUL_ROWS = 512  # with fewer in a chunk, the interpreter's share of the time grows
_REHEARSED_ROWS = 1, 64

Runnable = Program | Taped


class CpuPlan:
    """Its first small batches run on the plain kernels; see `devices/switch.py`."""

    def __init__(self, graph: Graph, xp: CpuNamespace, optimize: bool = False) -> None:
        self.graph, self._threads = graph, xp.threads
        plain = None
        if not any(map(is_random, graph.nodes)):  # a second program would draw the same again
            plain = compile_program(graph, PlainNamespace(xp.threads, xp.allow_tf32))
        self._switch = Switch[Runnable](plain, partial(_compiled, graph, xp, optimize))
        rows = trace_rows(graph) if optimize else None
        self._footprint = Footprint(rows) if rows else None
        self._loops = any(node.subgraphs for node in graph.nodes)

    @property
    def programs(self) -> list[Program]:
        current = self._switch.current
        return [current.program if isinstance(current, Taped) else current]

    @np.errstate(all="ignore")  # overflow and NaN are results like any other
    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        if (program := self._switch.compiled) is None:
            use, rehearsal = partial(self._run, feeds), partial(self._rehearsal, feeds)
            return self._switch.run(use, self._work.of(feeds), rehearsal)
        if self._footprint and len(feeds[0]) > 1:
            return self._run(feeds, program)
        return program(*feeds)

    def _run(self, feeds: list[Any], program: Runnable) -> list[Any]:
        if self._footprint and (chunking := self.chunking(feeds, len(feeds[0]))):
            return run_in_chunks(lambda chunk: program(*chunk), feeds, chunking)
        return program(*feeds)

    @cached_property
    def _work(self) -> Work:
        return Work(self.graph)

    def _rehearsal(self, feeds: list[Any]) -> Rehearsal[Runnable]:
        """Runs on copies of these feeds. Kernels may have other loops for one row, or for many."""
        batches = [feeds]
        if self._footprint and all(map(len, feeds)):
            size = min(len(feeds[0]), _USEFUL_ROWS)
            row_work = self._work.of([x[:1] for x in feeds])
            sizes = {size, *(rows for rows in _REHEARSED_ROWS if rows * row_work < LARGE // 4)}
            batches = [[x[np.arange(rows) % len(x)] for x in feeds] for rows in sizes]
        return partial(_rehearse, [list(map(_copy_like, batch, feeds)) for batch in batches])

    def chunking(self, feeds: list[Any], rows: int) -> Chunking | None:
        if self._footprint is None or rows <= 1:
            return None
        size = self.chunk_rows(rows, self._footprint.row_bytes(feeds))
        return Chunking.of(rows, size, self._threads)

    def chunk_rows(self, rows: int, row_bytes: int) -> int:
        """How many of a batch's rows a thread takes at a time."""
        most = max(_MEMORY_BYTES // self._threads // row_bytes, 1)
        if not self._loops:  # a loop's many small steps need all the rows that they can get
            most = min(most, max(_CACHE_BYTES // row_bytes, _USEFUL_ROWS))
        if rows <= most:
            return rows
        rounds = -(-rows // (most * self._threads))
        return -(-rows // (rounds * self._threads))


def _compiled(graph: Graph, xp: CpuNamespace, replays: bool) -> Runnable:
    return taped(compile_program(graph, xp, wrap=taped)) if replays else compile_program(graph, xp)


def _copy_like(x: Any, feed: Any) -> Any:
    """Numba compiles anew for an array that is read-only."""
    is_frozen = isinstance(feed, np.ndarray) and not feed.flags.writeable
    return frozen(deepcopy(x)) if is_frozen else deepcopy(x)


@np.errstate(all="ignore")
def _rehearse(batches: list[list[Any]], program: Runnable) -> None:
    for batch in 2 * batches:  # the second run is recorded, which may take other loops
        program(*batch)
