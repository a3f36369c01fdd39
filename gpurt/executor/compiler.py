"""Compile a graph to a program: bind its nodes, add the transfers, and free values early."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.devices import Namespace
from gpurt.executor.program import DISCARDED, OMITTED, Program, Step
from gpurt.graph import Graph, Node
from gpurt.ops.binding import bind
from gpurt.ops.registry import operator_of
from gpurt.passes.analyses.placement import host_nodes

HOST, DEVICE, EITHER = "host", "device", "either"  # EITHER: known only at run time, or no matter
Order = tuple[int, ...] | None  # an array's axes as they lie in memory, if not as they are numbered


@dataclass(frozen=True)
class Device:
    """What the compiler needs of a GPU. The transfers leave alone what is already in place."""

    xp: Namespace
    constant: Callable[[np.ndarray, Order], Any]
    upload: Callable[..., tuple[Any, ...]]
    download: Callable[..., tuple[Any, ...]]


def compile_program(
    graph: Graph,
    host: Namespace,
    device: Device | None = None,
    on_host: Collection[Node] | None = None,
    sides: dict[str, str] | None = None,
    wrap: Callable[[Program], Any] = lambda body: body,
) -> Program:
    """Without a device, everything runs on the host. `sides` says where each input arrives.

    Operators call their subgraphs as `wrap` gives them.
    """
    slots = _Slots(graph, device, sides or {})
    if on_host is None:
        on_host = host_nodes(graph) if device else set(graph.nodes)
    for node in graph.nodes:
        xp, side = (device.xp, DEVICE) if device and node not in on_host else (host, HOST)
        bodies = {k: compile_program(g, host, device, wrap=wrap) for k, g in node.subgraphs.items()}
        inputs = slots.gather(node, side)
        outputs = tuple(slots.add(name, EITHER if bodies else side) for name in node.outputs)
        call = bind(node, graph, xp, {key: wrap(body) for key, body in bodies.items()})
        slots.steps.append(Step(call, inputs, outputs, side, node, bodies=bodies))
    outputs = tuple(slots.find(name, EITHER) for name in graph.outputs)
    _free_after_last_use(slots.steps, keep={*outputs, OMITTED})
    return Program(graph, slots.steps, slots.values, slots.names, outputs)


def _side_of_input(node: Node, position: int, side: str) -> str:
    """Where a node that runs on `side` needs one of its inputs."""
    operator = operator_of(node)
    if node.subgraphs or position in operator.shape_only:
        return EITHER
    return HOST if position in operator.host else side


def _orders(node: Node, graph: Graph) -> dict[int, Order]:
    """How the constants among a node's inputs had best lie on the device, by position."""
    rule = operator_of(node).orders
    return rule(*map(graph.constants.get, node.inputs), **node.attributes) if rule else {}


class _Slots:
    """Gives a slot to each value on each side that it is needed on."""

    def __init__(self, graph: Graph, device: Device | None, sides: dict[str, str]) -> None:
        self._graph, self._device = graph, device
        self._copies: dict[str, dict[str, int]] = {}
        self.values: list[Any] = [None, None]
        self.names = ["", ""]
        self.steps: list[Step] = []
        for name in graph.inputs:
            self.add(name, sides.get(name, EITHER))

    def add(self, name: str, side: str, value: Any = None) -> int:
        if not name:
            return DISCARDED
        self._copies.setdefault(name, {})[side] = len(self.values)
        self.values.append(value)
        self.names.append(name)
        return len(self.values) - 1

    def find(self, name: str, side: str, order: Order = None) -> int:
        """The slot of a value that needs no transfer to be on `side`."""
        if not name:
            return OMITTED
        copies = self._copies.get(name, {})
        if name in self._graph.constants:
            array = self._graph.constants[name]
            if side == DEVICE and self._device:
                place = f"{DEVICE} {order}" if order else DEVICE
                return copies.get(place) or self.add(
                    name, place, self._device.constant(array, order)
                )
            return copies.get(HOST) or self.add(name, HOST, array)
        return copies.get(side) or next(iter(copies.values()))

    def gather(self, node: Node, side: str) -> tuple[int, ...]:
        """The slots of a node's inputs, after the transfers that they need."""
        wanted = [(name, _side_of_input(node, i, side)) for i, name in enumerate(node.inputs)]
        if self._device:
            self._transfer(node, wanted, HOST, "download", self._device.download)
            self._transfer(node, wanted, DEVICE, "upload", self._device.upload)
        orders = _orders(node, self._graph) if side == DEVICE else {}
        return tuple(self.find(*value, orders.get(i)) for i, value in enumerate(wanted))

    def _transfer(
        self, node: Node, wanted: list[tuple[str, str]], side: str, place: str, call: Any
    ) -> None:
        variables = [n for n, s in wanted if n and s == side and n not in self._graph.constants]
        if missing := [name for name in dict.fromkeys(variables) if side not in self._copies[name]]:
            sources = tuple(self.find(name, EITHER) for name in missing)
            targets = tuple(self.add(name, side) for name in missing)
            self.steps.append(Step(call, sources, targets, place, node))


def _free_after_last_use(steps: list[Step], keep: set[int]) -> None:
    for step in reversed(steps):
        step.frees = tuple({*step.inputs, *step.outputs} - keep)
        keep.update(step.frees)
        keep.discard(DISCARDED)
