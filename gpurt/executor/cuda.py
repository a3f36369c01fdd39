"""Run a graph on the GPU: host work, one upload, the device's part, one download, host work."""

from __future__ import annotations

import weakref
from typing import Any

import cupy
import numpy as np

from gpurt import dtypes
from gpurt.backends.cpu import CpuNamespace
from gpurt.backends.cuda import CudaNamespace, lanes
from gpurt.backends.cuda.gpu import Gpu
from gpurt.backends.cuda.lanes import Lane
from gpurt.executor import placement
from gpurt.executor.compiler import DEVICE, HOST, Device, compile_program
from gpurt.executor.ownership import owned
from gpurt.executor.program import Program
from gpurt.graph import Graph, Node
from gpurt.types import element, is_host_only


class Constants:
    """A session's constants on the device. Plans that share one share its copy."""

    def __init__(self) -> None:
        self._copies = weakref.WeakValueDictionary[int, Any]()

    def __call__(self, array: np.ndarray) -> Any:
        if (copy := self._copies.get(id(array))) is None:
            copy = self._copies[id(array)] = cupy.empty(array.shape, array.dtype)
            copy.set(np.asarray(array, order="C"))
            weakref.finalize(copy, lambda _: None, array)  # while it lives, the id stays taken
        return copy


class CudaPlan:
    def __init__(self, graph: Graph, host: CpuNamespace, gpu: Gpu, constants: Constants) -> None:
        self.graph, self._gpu = graph, gpu
        on_host = placement.host_nodes(graph)
        before, core, after = placement.split(graph, on_host)
        self._sides = _input_sides(core, on_host)
        self._staged = [name for name in core.inputs if self._sides[name] == DEVICE]
        self._steering = [name for name in core.inputs if self._sides[name] == HOST]
        self._may_stay = [name for name in graph.outputs if _may_stay(name, graph)]

        xp = CudaNamespace(f"cuda:{gpu.index}", host.threads, host.allow_tf32)
        device = Device(xp, constants, _upload, _download)
        with gpu.lane() as lane:
            middle = compile_program(core, host, device, on_host, self._sides)
            lane.wait()
            gpu.pinned.free_all_blocks()
        self.programs = [compile_program(before, host), middle, compile_program(after, host)]

    @np.errstate(all="ignore")
    def run(self, feeds: list[Any], device_feeds: bool, device_outputs: bool) -> list[Any]:
        before, _, after = self.programs
        values = dict(zip(self.graph.inputs, feeds, strict=True))
        with self._gpu.lane(callers_stream=device_feeds or device_outputs) as lane:
            on_host = dict(values)
            if device_feeds:
                names = [name for name in (*before.graph.inputs, *self._steering) if name in values]
                on_host.update(zip(names, lane.download([values[n] for n in names]), strict=True))
            computed = _call(before, on_host)
            values |= computed | {n: on_host[n] for n in self._steering if n in on_host}
            on_host |= computed

            stay = self._may_stay if device_outputs else []
            wanted = [*after.graph.inputs, *(n for n in self.graph.outputs if n not in stay)]
            on_host |= self._run_middle(lane, values, wanted, stay)
            on_host |= _call(after, on_host)
            if not stay:
                return [on_host[name] for name in self.graph.outputs]

            results = [values.get(n, on_host.get(n)) for n in stay]
            placed = dict(zip(stay, lane.upload(results), strict=True))
            results = [placed[n] if n in placed else on_host[n] for n in self.graph.outputs]
            results = owned(results, [*feeds, *self.programs[1].slots])
            lane.finish()
            return results

    def _run_middle(
        self, lane: Lane, values: dict[str, Any], wanted: list[str], stay: list[str]
    ) -> dict[str, Any]:
        """Add the device's results to `values`, and return host copies of those `wanted`."""
        values |= {name: self.graph.constants[name] for name in self._constant_outputs()}
        staged = lane.upload([values[name] for name in self._staged])
        values |= _call(self.programs[1], values | dict(zip(self._staged, staged, strict=True)))
        names = [name for name in dict.fromkeys(wanted) if name in values]
        copies = lane.download([values[name] for name in names], always_wait=not stay)
        return dict(zip(names, copies, strict=True))

    def _constant_outputs(self) -> list[str]:
        return [name for name in self.graph.outputs if name in self.graph.constants]


def _call(program: Program, values: dict[str, Any]) -> dict[str, Any]:
    results = program(*[values[name] for name in program.graph.inputs])
    return dict(zip(program.graph.outputs, results, strict=True))


def _upload(*values: Any) -> tuple[Any, ...]:
    return tuple(lanes.current().upload(values))


def _download(*values: Any) -> tuple[Any, ...]:
    return tuple(lanes.current().download(values))


def _input_sides(core: Graph, on_host: set[Node]) -> dict[str, str]:
    """An input that the host reads (a shape, a trip count, a string) stays there."""
    read = set()
    for node in core.nodes:
        read.update(placement.data_inputs(node) if node in on_host else placement.host_inputs(node))
    return {n: HOST if n in read or is_host_only(core.types[n]) else DEVICE for n in core.inputs}


def _may_stay(name: str, graph: Graph) -> bool:
    """Whether an output can be handed over on the device: CuPy lacks the narrow types."""
    type_ = graph.types[name]
    return not is_host_only(type_) and not dtypes.is_narrow(element(type_))
