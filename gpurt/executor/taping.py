"""Record a program on the CPU when it meets the same shapes again, and replay it after that."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from gpurt.errors import Error
from gpurt.executor.blocks import Blocks
from gpurt.executor.program import Program
from gpurt.executor.recording import Recording, ShapeChangedError, record
from gpurt.limits import REMEMBERED
from gpurt.ops.binding import FAILURES
from gpurt.ops.registry import is_random, operator_of

_BUDGET = 32 << 20  # bytes of one workspace
_CALL_BYTES = 1024  # about what a call's views and tuples take
_NEVER = -math.inf
_SHAPE = attrgetter("shape")


@dataclass
class _Workspace:
    """What one run at a time uses. Concurrent runs each borrow their own."""

    blocks: Blocks = field(default_factory=Blocks)
    recordings: dict[Hashable, Recording] = field(default_factory=dict)
    nbytes: int = 0  # beside the blocks


class Taped:
    """A program that spares itself the Python of its steps, on shapes that it knows."""

    def __init__(self, program: Program) -> None:
        self.graph, self.program = program.graph, program
        self._idle = list[_Workspace]()
        self._met = dict[Hashable, float]()  # runs without a recording
        self._needed = 1  # of those, to earn one

    def __call__(self, *inputs: Any) -> list[Any]:
        try:
            key = tuple(map(_SHAPE, inputs))
            workspace = self._idle.pop()
        except AttributeError:  # a sequence, a map or an empty optional
            return self.program(*inputs)
        except IndexError:
            workspace = _Workspace()
        try:
            if (recording := workspace.recordings.get(key)) is None:
                return self._meet(key, inputs, workspace)
            try:
                return recording(inputs)
            except ShapeChangedError:
                self._met[key] = _NEVER
                del workspace.recordings[key]
            except (Error, *FAILURES):
                pass  # it fails again below, where the step is named
            return self.program(*inputs)
        finally:
            self._idle.append(workspace)

    def _meet(self, key: Hashable, inputs: tuple[Any, ...], workspace: _Workspace) -> list[Any]:
        if len(self._met) > 4 * REMEMBERED:
            self._met.clear()
        self._met[key] = (runs := self._met.get(key, 0)) + 1
        if runs < self._needed:
            return self.program(*inputs)

        results, recording = record(self.program, inputs, workspace.blocks, _BUDGET)
        if recording:
            workspace.recordings[key] = recording
            workspace.nbytes += recording.kept_bytes + _CALL_BYTES * len(recording.calls)
        else:
            self._met[key] = _NEVER
        if workspace.blocks.nbytes + workspace.nbytes > _BUDGET:
            # Start afresh, and ask more of a shape, so that too many do not take turns for ever.
            vars(workspace).update(vars(_Workspace()))
            self._met = {key: runs for key, runs in self._met.copy().items() if runs == _NEVER}
            self._needed *= 2 if recording else 1
        return results


def taped(program: Program) -> Program | Taped:
    """The program, replayed if that can help. A failed replay is run again, so none is random."""
    nodes = program.graph.nodes
    helps = any(operator_of(node).taped for node in nodes) and not any(map(is_random, nodes))
    return Taped(program) if helps else program
