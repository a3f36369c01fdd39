"""Where the rows of a product lie, and how threads divide it up.

A *piece* is a band of rows by a panel's width of one group's filters. Threads claim their pieces
inside the loop, so that none waits for another to wake up or to get the GIL.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpurt.devices import Array, threads
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.emit import kernel
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.values import Pointer, Value, minimum, not_equal, where
from gpurt.devices.cpu.support.products.intrinsics import fetch_and_add, repeat
from gpurt.devices.cpu.support.products.tiles import TALLEST, WIDTH

Axis = tuple[int, int]  # a length, and a stride in elements

_TILES = 24  # rows that every form of tile divides
_BAND = 16 * _TILES  # the most rows that pass one panel; they stay in the second-level cache
_THINNEST_BAND = 2 * _TILES  # fewer do not repay fetching the panel once more
_PIECES_PER_THREAD = 2

_TAKEN, _FINISHED, _ALL_DONE = range(3)  # the counters
_SPINS = 1 << 16  # a few hundred microseconds; a helper that takes longer may have lost its core
_NO_COUNTERS = tape.fixed(np.zeros(3, np.int64))


class Gather(NamedTuple):
    """The axes that lead from the start of an array to a row, to a group and to a term."""

    rows: tuple[Axis, ...]
    groups: Axis
    terms: tuple[Axis, ...]


class Layout(NamedTuple):
    """Row `i` starts at `lines[i // length] + i % length * step`, and has terms at `offsets`."""

    lines: Any
    length: Any
    step: Any
    rows: Any
    offsets: Any
    depth: Any
    groups: Any
    group_step: Any
    filters: Any  # of a group
    panels: Any  # likewise
    band: Any
    workers: Any


class Piece(NamedTuple):
    top: Value
    rows: Value
    starts: Pointer
    group: Value
    panel: Value  # counted over all the groups
    column: Value
    width: Value


@functools.lru_cache(1024)
def layout_of(gather: Gather, filters: int, workers: int) -> Layout:
    *outer, line = _merged(gather.rows)
    rows, panels = math.prod(n for n, _ in gather.rows), -(-filters // WIDTH)
    wanted = -(-_PIECES_PER_THREAD * workers // (gather.groups[0] * panels)) if workers > 1 else 1
    bands = max(-(-rows // _BAND), min(wanted, rows // _THINNEST_BAND))
    band, offsets = -(-rows // (bands * _TILES)) * _TILES, _offsets(gather.terms)
    sizes = len(offsets), *gather.groups, filters, panels, band, max(workers, 1)
    return Layout(_offsets(tuple(outer)), *line, rows, offsets, *sizes)


def axes_of(x: Array) -> tuple[Axis, ...]:
    return tuple(zip(x.shape, kernel.strides_of(x), strict=True))


def _merged(axes: tuple[Axis, ...]) -> list[Axis]:
    merged = [(1, 0)]
    for length, stride in axes:
        if length == 1:
            continue
        if merged[-1][0] == 1 or merged[-1][1] == length * stride:
            length *= merged.pop()[0]
        merged.append((length, stride))
    return merged


@functools.lru_cache(256)
def _offsets(axes: tuple[Axis, ...]) -> np.ndarray:
    offsets = np.zeros(1, np.int64)
    for length, stride in axes:
        offsets = np.add.outer(offsets, np.arange(length) * stride).reshape(-1)
    return tape.fixed(offsets)


def launch(write: kernel.Loop, layout: Layout, *arguments: Any, **constants: Any) -> None:
    """Tape the loop that `write(code, pieces, layout, *arguments, **constants)` writes."""
    pieces = -(-layout.rows // layout.band) * layout.groups * layout.panels
    given = layout, arguments
    loop = kernel.compiled(_loop, _NO_COUNTERS, 0, *given, body=write, **constants)
    if layout.workers > 1:
        tape.run(functools.partial(_share, loop, pieces), *given)
    else:
        tape.run(loop, 0, pieces, _NO_COUNTERS, 0, *given)


def _share(loop: kernel.Loop, pieces: int, layout: Layout, arguments: tuple) -> None:
    counters = np.zeros(3, np.int64)

    def work(wait: bool) -> bool:
        loop(0, pieces, counters, _SPINS * wait, layout, arguments)
        return bool(counters[_ALL_DONE])

    threads.share(work, min(layout.workers, pieces))


def _loop(
    code: Code,
    first: Value,
    end: Value,
    counters: Pointer,
    spins: Value,
    fields: tuple,
    arguments: tuple,
    *,
    body: kernel.Loop,
    **constants: Any,
) -> None:
    layout = Layout(*fields)
    body(code, _claimed(code, first, end, counters, layout), layout, *arguments, **constants)
    left = code.variable(1, spins)
    for _ in repeat(code, lambda: left.value > 0):
        left.value -= 1
        with code.when(fetch_and_add(counters + _FINISHED, 0) >= end):
            (counters + _ALL_DONE).store(code.full(1, 1))
            left.value = code.full(1, 0)


def _claimed(
    code: Code, first: Value, end: Value, counters: Pointer, layout: Layout
) -> Iterator[tuple[Piece, Piece]]:
    """Each piece that this thread gets, and the one that it is likely to get next."""
    starts, listed = code.scratch(_BAND + TALLEST, np.int64), code.variable(1, -1)
    index, shared = code.variable(1, first - 1), layout.workers > 1

    def claim() -> Value:
        index.value += 1
        with code.when(shared):
            index.value = fetch_and_add(counters + _TAKEN, 1)
        return index.value < end

    for _ in repeat(code, claim):
        piece = _piece(layout, index.value, starts)
        with code.when(not_equal(piece.top, listed.value)):
            _list_starts(code, layout, piece)
            listed.value = piece.top
        yield piece, _piece(layout, index.value + layout.workers, starts)
        with code.when(shared):
            fetch_and_add(counters + _FINISHED, 1)


def _piece(layout: Layout, index: Value, starts: Pointer) -> Piece:
    band, panel = divmod(index, layout.groups * layout.panels)
    (group, place), top = divmod(panel, layout.panels), band * layout.band
    rows = minimum(layout.rows - top, layout.band)
    width = minimum(layout.filters - place * WIDTH, WIDTH)
    return Piece(top, rows, starts, group, panel, group * layout.filters + place * WIDTH, width)


def _list_starts(code: Code, layout: Layout, piece: Piece) -> None:
    line, place = (code.variable(1, x) for x in divmod(piece.top, layout.length))
    for i in code.range(0, piece.rows):
        (piece.starts + i).store(layout.lines[line.value] + place.value * layout.step)
        within = place.value + 1 < layout.length
        line.value = where(within, line.value, line.value + 1)
        place.value = where(within, place.value + 1, 0)
    # A short tile computes the first row again, in place of those that it lacks.
    (piece.starts + piece.rows).store(piece.starts[0].spread(TALLEST))
