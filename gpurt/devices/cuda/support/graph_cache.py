"""The CUDA graphs of one stream context: their memory, and which runs deserve one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from gpurt.devices.cuda.support.arenas import DeviceArena, PinnedArena
from gpurt.devices.cuda.support.banks import Bank

MAX_OWN_BYTES = 256 << 20  # of all the graphs together, beside what they share
_RUNS_TO_DISPLACE = 32
_MAX_REMEMBERED = 4096  # keys without a graph
_NEVER = -1


class GraphCache:
    """A graph here is anything with `nbytes`, which counts only what it does not share."""

    def __init__(self, budget: int) -> None:
        self.budget = budget  # for each kind of shared memory
        self.values = DeviceArena(budget)  # what a graph computes on its way
        self.edges = DeviceArena(budget)  # the device feeds and results that a replay copies
        self.pinned = PinnedArena(budget)
        self.banks = list[Bank]()
        self.nbytes, self._most = 0, min(MAX_OWN_BYTES, budget // 2)
        self._clock = 0  # counts replays
        self._graphs = OrderedDict[Hashable, list[Any]]()  # each with its last use, oldest first
        # By the hash of a key without a graph: how often it has run, and since when.
        self._met = OrderedDict[int, tuple[int, int]]()

    def __len__(self) -> int:
        return len(self._graphs)

    def get(self, key: Hashable) -> Any:
        if (entry := self._graphs.get(key)) is None:
            return None
        self._graphs.move_to_end(key)
        self._clock = entry[1] = self._clock + 1
        return entry[0]

    def is_due(self, key: Hashable) -> bool:
        """Whether to capture now. One that fails is tried again after twice as many runs."""
        runs, _ = self._met.get(hash(key), (0, 0))
        needed = 1 if self.nbytes < self._most else _RUNS_TO_DISPLACE
        return runs >= needed and runs.bit_count() == 1

    def count(self, key: Hashable) -> None:
        """Note a run without a graph.

        A capture costs several runs, so in a full cache only those count during which the graph
        that would have to go lay unused. Lengths that go round in a long cycle displace nothing.
        """
        runs, since = self._met.get(hash(key), (0, self._clock))
        if runs == _NEVER:
            return
        if self.nbytes >= self._most and next(iter(self._graphs.values()))[1] > since:
            runs, since = 0, self._clock
        self._met[hash(key)] = runs + 1, since
        if len(self._met) > _MAX_REMEMBERED:
            self._met.popitem(last=False)

    def refuse(self, key: Hashable) -> None:
        self.count(key)
        self._met[hash(key)] = _NEVER, 0

    def add(self, key: Hashable, graph: Any) -> None:
        while self.nbytes >= self._most:
            self.nbytes -= self._graphs.popitem(last=False)[1][0].nbytes
        self._graphs[key] = [graph, self._clock]
        self.nbytes += graph.nbytes
        self._met.pop(hash(key), None)
