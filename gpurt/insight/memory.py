"""Estimate the most memory that a run holds at once on the session's device."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpurt.executor.chunks import Chunking
from gpurt.executor.program import Program
from gpurt.insight.schedule import FIRST_INPUT, TRANSFERS
from gpurt.insight.sizes import Size

Sizes = Mapping[int, Size]  # by slot


def peak_parts(
    program: Program, sizes: Sizes, of_chunk: Sizes, chunks: Chunking | None, on_gpu: bool
) -> dict[str, int]:
    """The bytes at the peak, by what they hold."""
    parts = {"weights": _weight_bytes(program, on_gpu)}
    if not on_gpu:
        inputs = range(FIRST_INPUT, FIRST_INPUT + len(program.graph.inputs))
        parts["inputs"] = sum(sizes[slot].nbytes or 0 for slot in inputs)
    if chunks is None:
        return parts | {"values": _working_bytes(program, sizes, on_gpu)}
    if not on_gpu:
        parts["outputs"] = sum(sizes[slot].nbytes or 0 for slot in program.outputs if slot in sizes)
    return parts | {"chunks": chunks.at_once * _working_bytes(program, of_chunk, on_gpu)}


def _weight_bytes(program: Program, on_gpu: bool) -> int:
    """The constants that steps read, and the tables in their attributes, such as trees."""
    arrays = [x for x in program.slots if x is not None and isinstance(x, np.ndarray) != on_gpu]
    for step in program.steps:
        if step.place not in TRANSFERS and (step.place == "device") == on_gpu:
            arrays += _arrays_in(step.node.attributes)
    return sum({id(array): array.nbytes for array in arrays}.values())


def _arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _arrays_in(getattr(value, field.name))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item)


def _working_bytes(program: Program, sizes: Sizes, on_gpu: bool) -> int:
    """The peak of what steps allocate. A view costs nothing, but keeps what it shows alive."""
    buffer_of: dict[int, int] = {}  # for each live slot, the slot that allocated its memory
    holders = Counter[int]()
    live = peak = 0
    for step in program.steps:
        for slot in step.outputs:
            if (size := sizes.get(slot)) is None or size.on_gpu != on_gpu:
                continue
            buffer = slot if size.view_of is None else buffer_of.get(size.view_of)
            if buffer is not None:  # or else it shows a feed or a constant
                buffer_of[slot] = buffer
                holders[buffer] += 1
                live += size.nbytes or 0 if buffer == slot else 0
        peak = max(peak, live)
        for buffer in (buffer_of.pop(slot) for slot in step.frees if slot in buffer_of):
            holders[buffer] -= 1
            live -= 0 if holders[buffer] else sizes[buffer].nbytes or 0
    return peak
