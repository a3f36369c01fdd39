"""Run a graph on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices.cpu import CpuNamespace
from gpurt.executor.chunks import Chunking, Footprint, run_in_chunks
from gpurt.executor.compiler import compile_program
from gpurt.executor.taping import taped
from gpurt.graph import Graph
from gpurt.passes.analyses.rows import trace_rows

_CACHE_BYTES = 2 << 20  # for one chunk's values
_MEMORY_BYTES = 128 << 20  # for all the chunks in progress
_USEFUL_ROWS = 512  # with fewer in a chunk, the interpreter's share of the time grows


class CpuPlan:
    def __init__(self, graph: Graph, xp: CpuNamespace, optimize: bool = False) -> None:
        self.graph, self._threads = graph, xp.threads
        self.programs = [compile_program(graph, xp, wrap=taped if optimize else lambda body: body)]
        self._program = taped(self.programs[0]) if optimize else self.programs[0]
        rows = trace_rows(graph) if optimize else None
        self._footprint = Footprint(rows) if rows else None
        self._loops = any(node.subgraphs for node in graph.nodes)

    @np.errstate(all="ignore")  # overflow and NaN are results like any other
    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        program = self._program
        if self._footprint and (chunking := self.chunking(feeds, len(feeds[0]))):
            return run_in_chunks(lambda chunk: program(*chunk), feeds, chunking)
        return program(*feeds)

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
