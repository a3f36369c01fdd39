"""The shape and size of each value of a program, from its type and the inputs' lengths."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace

from gpurt import dtypes
from gpurt.executor.program import DISCARDED, Program
from gpurt.insight import samples, schedule
from gpurt.ops.inference import inferred
from gpurt.ops.registry import operator_of
from gpurt.types import MapType, SequenceType, Type, element, shape_of


@dataclass(frozen=True)
class Size:
    shape: tuple[int | None, ...] | None
    nbytes: int | None
    on_gpu: bool = False
    view_of: int | None = None  # the slot whose memory it uses


def sizes_in(program: Program, lengths: samples.Lengths) -> dict[int, Size]:
    """The size in each slot that a feed or a step fills."""
    graph = program.graph
    given = {name: lengths.given_to(graph.types[name]) for name in graph.inputs}
    types = inferred(graph, given).types
    sizes = {slot: _size(given[name]) for slot, name in enumerate(given, schedule.FIRST_INPUT)}
    for step in program.steps:
        for slot in set(step.outputs) - {DISCARDED}:
            size, bases = _size(types[program.names[slot]]), []
            if step.place not in schedule.TRANSFERS:
                spare = [step.inputs[i] for i in step.node.attributes.get("spare", ())]
                bases = [i for i in spare if i in sizes and sizes[i].nbytes == size.nbytes]
                bases += step.inputs[:1] if operator_of(step.node).views else ()
            on_gpu = step.place in ("device", "upload")
            sizes[slot] = replace(size, on_gpu=on_gpu, view_of=next(iter(bases), None))
    return sizes


def _size(type_: Type) -> Size:
    if (dims := shape_of(type_)) is None:
        return Size(None, None)
    shape = tuple(n if isinstance(n, int) else None for n in dims)
    numbers = [n for n in shape if n is not None]
    shown = shape[:1] if isinstance(type_, SequenceType) else shape
    return Size(shown, _bytes(type_, numbers) if len(numbers) == len(shape) else None)


def _bytes(type_: Type, shape: list[int]) -> int:
    """A string counts as the reference to it."""
    if isinstance(type_, SequenceType):
        return shape[0] * (8 + _bytes(type_.item, shape[1:]))
    if isinstance(type_, MapType):
        return sys.getsizeof(dict.fromkeys(range(shape[0]))) + shape[0] * sys.getsizeof(0.0)
    return math.prod(shape) * dtypes.storage(element(type_)).itemsize
