"""The shape and size of each value of a program, for any batch.

Types leave many lengths open, such as all that follow a computed Reshape, and do not say which
results are views. So the program is tried on a few made-up rows, and each length is extended along
the line that it is seen to follow. Where that cannot be done, the types alone decide.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.engine import Engine
from gpurt.errors import Error
from gpurt.executor.program import DISCARDED, Program, Step
from gpurt.graph import Graph
from gpurt.insight import samples, schedule
from gpurt.ops.binding import as_results
from gpurt.ops.registry import operator_of
from gpurt.types import TensorType, Type, element

_TRIAL_BATCHES = 2, 3, 4  # two points give a line, and the third shows whether it is one
_MAX_TRIPS = 10_000


@dataclass(frozen=True)
class Size:
    shape: tuple[int | None, ...] | None
    nbytes: int | None
    on_gpu: bool = False
    view_of: int | None = None  # the slot whose memory it uses


class Sizer:
    """Gives the size in each slot that a feed or a step fills."""

    def __init__(
        self, engine: Engine, program: Program, batch: int, dims: Mapping[str, int] | None
    ) -> None:
        self._model, self._program, self._dims = engine.model, program, dims
        self.lengths = samples.Lengths(engine.model, batch, dims)
        self.feeds: list[Any] = []  # of the last trial
        self.obstacle = _obstacle(program.graph)  # to a trial run
        self._trials: list[dict[int, Size]] = []
        exact = batch <= 1 or not self.lengths.has_batch
        try:
            for rows in () if self.obstacle else (batch,) if exact else _TRIAL_BATCHES:
                feeds = samples.make_feeds(engine.model, samples.Lengths(engine.model, rows, dims))
                self.feeds = engine.admit(feeds)[1]
                self._trials.append(_try(engine, program, self.feeds))
        except Error as error:
            self.obstacle = f"failed on made-up inputs ({error})"

    def at(self, batch: int) -> dict[int, Size]:
        if self.obstacle:
            return _from_types(self._program, samples.Lengths(self._model, batch, self._dims))
        if len(self._trials) == 1:
            return self._trials[0]
        types, names = self._program.graph.types, self._program.names
        return {
            slot: _extended([trial[slot] for trial in self._trials], types[names[slot]], batch)
            for slot in self._trials[0]
        }


def _obstacle(graph: Graph) -> str | None:
    for node in graph.nodes:
        if operator_of(node).random:
            return "would use up the model's random numbers"
        if node.op_type == "Loop":
            trips = graph.constants.get(node.inputs[0], 0) if node.inputs[0] else math.inf
            if np.any(trips > _MAX_TRIPS):
                return "might never leave one of the model's loops"
        if found := next(filter(None, map(_obstacle, node.subgraphs.values())), None):
            return found
    return None


def _try(engine: Engine, program: Program, feeds: list[Any]) -> dict[int, Size]:
    sizes = {slot: _measure(x) for slot, x in enumerate(feeds, schedule.FIRST_INPUT)}

    def watch(_: int, step: Step) -> schedule.Call:
        def call(*inputs: Any) -> Any:
            results = as_results(step.call(*inputs))
            for slot, y in zip(step.outputs, results, strict=False):
                bases = (i for i, x in zip(step.inputs, inputs, strict=True) if _overlap(x, y))
                sizes[slot] = replace(_measure(y), view_of=next(bases, None))
            return results

        return call

    with schedule.running(engine):
        schedule.watched(program, watch)(*feeds)
    sizes.pop(DISCARDED, None)
    return sizes


def _measure(value: Any) -> Size:
    if isinstance(value, list):
        return Size((len(value),), bytes_in(value), any(map(_is_on_gpu, value[:1])))
    return Size(getattr(value, "shape", None), bytes_in(value), _is_on_gpu(value))


def bytes_in(value: Any) -> int:
    """The memory that a value takes. A string counts as the reference to it."""
    if isinstance(value, list):
        return sum(8 + bytes_in(item) for item in value)
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(sys.getsizeof, value.values()))
    return 0 if value is None else value.nbytes


def _is_on_gpu(value: Any) -> bool:
    return type(value).__module__.startswith("cupy")


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    return a.data.mem is b.data.mem if _is_on_gpu(a) and _is_on_gpu(b) else a is b is not None


def _extended(seen: Sequence[Size], type_: Type, batch: int) -> Size:
    def extend(figures: Sequence[Any]) -> int | None:
        first, second, third = figures
        if third - second != second - first or second < first:
            return None
        return first + (second - first) * (batch - _TRIAL_BATCHES[0])

    shapes = [size.shape for size in seen if size.shape is not None]
    regular = len(shapes) == len(seen) and len(set(map(len, shapes))) == 1
    shape = tuple(map(extend, zip(*shapes, strict=True))) if regular else None
    if isinstance(type_, TensorType):
        return replace(seen[-1], shape=shape, nbytes=_tensor_bytes(type_, shape))
    return replace(seen[-1], shape=shape, nbytes=extend([size.nbytes for size in seen]))


def _from_types(program: Program, lengths: samples.Lengths) -> dict[int, Size]:
    def size(slot: int, place: str) -> Size:
        type_ = program.graph.types[program.names[slot]]
        shape: tuple[int | None, ...] | None = None
        if isinstance(type_, TensorType) and place == "feed":
            shape = lengths.of(type_)
        elif isinstance(type_, TensorType) and type_.shape is not None:
            shape = tuple(
                d if isinstance(d, int) else lengths.named.get(d or "") for d in type_.shape
            )
        return Size(shape, _tensor_bytes(type_, shape), place in ("device", "upload"))

    feeds = range(schedule.FIRST_INPUT, schedule.FIRST_INPUT + len(program.graph.inputs))
    made = {slot: step.place for step in program.steps for slot in step.outputs}
    places = dict.fromkeys(feeds, "feed") | made
    return {slot: size(slot, place) for slot, place in places.items() if slot != DISCARDED}


def _tensor_bytes(type_: Type, shape: tuple[int | None, ...] | None) -> int | None:
    count = TensorType(element(type_), shape).size
    return None if count is None else count * dtypes.storage(element(type_)).itemsize
