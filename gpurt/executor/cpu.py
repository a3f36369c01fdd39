"""Run a graph on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.backends.cpu import CpuNamespace
from gpurt.executor.compiler import compile_program
from gpurt.graph import Graph


class CpuPlan:
    def __init__(self, graph: Graph, xp: CpuNamespace) -> None:
        self.graph = graph
        self.programs = [compile_program(graph, xp)]

    @np.errstate(all="ignore")  # overflow and NaN are results like any other
    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        return self.programs[0](*feeds)
