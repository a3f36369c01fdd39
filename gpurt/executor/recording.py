"""Boil one run on the CPU down to a flat list of calls on arrays that stay in place.

Each step meets one of three fates. If its inputs are constants or follow from shapes, its results
are kept and the step is gone. If its operator is `taped`, only its kernels' calls are left, which
for a view is none. Any other is called as usual. Its results, like the feeds, are *loose*: they are
new arrays in each run, and are copied to a fixed place if a taped step reads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.tape import Call, Tape
from gpurt.executor.blocks import Blocks
from gpurt.executor.ownership import owned
from gpurt.executor.program import DISCARDED, Program, Step, perform
from gpurt.executor.termination import until_terminated, watched
from gpurt.graph import frozen
from gpurt.ops.registry import operator_of

_MAX_COPIED = 256 << 10  # bytes; a step that reads more has little to gain from the tape
_COPIED_PER_STEP = 32 << 10  # bytes of feeds, which take less to copy than a step to call
_MAX_KEPT = 64 << 10  # bytes of a step's results; more would undo the thrift of narrow weights


class ShapeChangedError(Exception):
    """A loose value has another shape than was recorded, since that depends on data."""


@dataclass(frozen=True, slots=True)
class Recording:
    calls: list[Call]
    values: list[Any]  # the slots, as the ordinary steps among the calls see them
    blank: list[Any]  # the same between runs, without the loose values
    outputs: list[tuple[int, bool]]  # each slot, and whether it may lie in a block
    kept_bytes: int

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values, options = self.values, watched.get()
        values[2 : 2 + len(inputs)] = inputs
        try:
            for call, arguments in (
                self.calls if options is None else until_terminated(self.calls, options)
            ):
                call(*arguments)
            return [_out_of_blocks(values[i]) if held else values[i] for i, held in self.outputs]
        finally:
            values[:] = self.blank


def record(
    program: Program, inputs: Sequence[Any], blocks: Blocks, budget: int
) -> tuple[list[Any], Recording | None]:
    """Run a program. Also give its recording, if that saves work and its blocks fit the budget."""
    recorder, options = _Recorder(program, inputs, blocks), watched.get()
    for step in program.steps if options is None else until_terminated(program.steps, options):
        recorder.add(step, may_tape=blocks.nbytes <= budget)
    recording = recorder.finish(program.outputs)
    results = [recorder.values[slot] for slot, _ in recording.outputs]
    worthwhile = recorder.saved > 0 and blocks.nbytes <= budget
    return [*map(_out_of_blocks, results)], recording if worthwhile else None


class _Recorder:
    def __init__(self, program: Program, inputs: Sequence[Any], blocks: Blocks) -> None:
        self.values, self.saved = program.slots.copy(), 0.0  # the saving is counted in steps
        self.values[2 : 2 + len(inputs)] = inputs
        self._blank, self._replayed = program.slots.copy(), list[Any]()
        self._inputs = set(range(2, 2 + len(inputs)))
        self._loose, fed = self._inputs.copy(), sum(x.nbytes for x in _arrays(inputs))
        self._light_feeds = fed <= _COPIED_PER_STEP * len(program.steps)
        self._held = dict[int, set[int]]()  # for each live slot, the blocks that it may lie in
        self._copies = dict[int, int]()  # the slot of each loose value's copy
        self._blocks, self._calls, self._kept_bytes = blocks, list[Call](), 0

    def add(self, step: Step, may_tape: bool) -> None:
        operator = operator_of(step.node)
        varying = {
            position
            for position, slot in enumerate(step.inputs)
            if slot in self._loose or slot in self._held
            if position not in operator.shape_only
            or (slot in self._loose and slot not in self._inputs)
        }
        if not varying:
            self._keep(step)
        elif (
            may_tape
            and operator.taped
            and not any(position in operator.host for position in varying)
            and all(map(self._can_copy, self._uncopied(step)))
        ):
            self._tape(step)
        else:
            self._perform(step, step.inputs)
            self._leave(step, step.inputs)
        for slot in step.frees:
            for freed in slot, self._copies.pop(slot, slot):
                self.values[freed] = None
                self._held.pop(freed, None)

    def finish(self, outputs: Iterable[int]) -> Recording:
        self._replayed[:] = self._blank
        ends = [(slot, bool(self._held.get(slot))) for slot in outputs]
        return Recording(self._calls, self._replayed, self._blank, ends, self._kept_bytes)

    def _perform(self, step: Step, inputs: tuple[int, ...]) -> None:
        perform([replace(step, inputs=inputs, frees=())], self.values)

    def _keep(self, step: Step) -> None:
        given = {id(tape.owner(x)) for x in _arrays(self.values[i] for i in step.inputs)}
        self._perform(step, step.inputs)
        results = [self.values[slot] for slot in _results(step)]
        nbytes = sum(x.nbytes for x in _arrays(results) if id(tape.owner(x)) not in given)
        if nbytes > _MAX_KEPT or not all(type(x) is np.ndarray for x in results):
            self._leave(step, step.inputs)
            return
        for slot, result in zip(_results(step), results, strict=True):
            self.values[slot] = self._blank[slot] = frozen(result)  # or a step might overwrite it
        self._kept_bytes += nbytes
        self.saved += 1

    def _tape(self, step: Step) -> None:
        busy = set[int]().union(*self._held.values())
        copying = [self._copy(slot, busy) for slot in self._uncopied(step)]
        inputs = tuple(self._copies.get(slot, slot) for slot in step.inputs)
        known = {id(tape.owner(x)) for x in _arrays(self.values[slot] for slot in inputs)}
        taken = set[int]()

        def allocate(nbytes: int) -> np.ndarray:
            memory = self._blocks.take(nbytes, busy)
            taken.add(id(tape.owner(memory)))
            return memory

        track = Tape(allocate, [])
        tape.onto(track, self._perform, step, inputs)
        results = [self.values[slot] for slot in _results(step)]
        used = _arrays([*results, *(arguments for _, arguments in track.calls)])
        owners = [tape.owner(x) for x in used if x.size]
        if all(id(x) in known or id(x) in taken or not x.flags.writeable for x in owners):
            self._calls += [*copying, *track.calls]
            for slot in self._loose.intersection(step.frees) - self._inputs:
                self._calls.append((self._replayed.__setitem__, (slot, None)))
            self.saved += 1 - len(copying) / 2
            for slot, result in zip(_results(step), results, strict=True):
                self._blank[slot] = result
                self._held[slot] = {id(tape.owner(x)) for x in _arrays([result])}
            return
        # It made an array off the tape. What it has computed is good for this run all the same.
        self._leave(step, inputs, taken)
        for _, (_, _, slot) in copying:
            self._held.pop(self._copies.pop(slot))

    def _can_copy(self, slot: int) -> bool:
        if type(x := self.values[slot]) is not np.ndarray or x.dtype.hasobject:
            return False
        return x.nbytes <= _MAX_COPIED or (self._light_feeds and slot in self._inputs)

    def _uncopied(self, step: Step) -> set[int]:
        return self._loose.intersection(step.inputs) - self._copies.keys()

    def _copy(self, slot: int, busy: set[int]) -> Call:
        """Give a loose value a place in a block, in its own order of axes."""
        x = self.values[slot]
        axes = np.argsort([-abs(stride) for stride in x.strides], kind="stable")
        memory = self._blocks.take(x.nbytes, busy).view(x.dtype)
        place = memory.reshape([x.shape[axis] for axis in axes]).transpose(np.argsort(axes))
        place[...] = x
        self._copies[slot] = len(self.values)
        self._held[len(self.values)] = {id(tape.owner(place))}
        self.values.append(place)
        self._blank.append(place)
        return _put, (place, self._replayed, slot)

    def _leave(self, step: Step, read: Iterable[int], taken: Iterable[int] = ()) -> None:
        """Have each replay call the step, whose results may then be views of what it reads."""
        self._calls.append((perform, ([step], self._replayed)))
        held = set(taken).union(*(self._held.get(slot, ()) for slot in (*read, *step.inputs)))
        for slot in _results(step):
            self._loose.add(slot)
            lies_in = {id(tape.owner(x)) for x in _arrays([self.values[slot]])}
            apart = operator_of(step.node).fresh and held.isdisjoint(lies_in)
            self._held[slot] = set() if apart else held


def _put(place: np.ndarray, values: list[Any], slot: int) -> None:
    if (x := values[slot]).shape != place.shape:
        raise ShapeChangedError
    place[...] = x


def _results(step: Step) -> list[int]:
    return [slot for slot in step.outputs if slot != DISCARDED]


def _arrays(values: Iterable[Any]) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value


def _out_of_blocks(value: Any) -> Any:
    if type(value) is not np.ndarray:
        return owned([value], [])[0]
    return value if value.base is None else value.copy()
