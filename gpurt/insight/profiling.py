"""What `session.profile()` returns."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpurt.devices.switch import compiling
from gpurt.engine import Engine
from gpurt.executor.program import Step
from gpurt.insight import layout, schedule, timing
from gpurt.insight.timing import Address
from gpurt.insight.units import NOTHING, byte_size, duration

_HOST_TRACK, _GPU_TRACK = 1, 2
_MANY_STEPS = 20  # past this, totals for each operator are worth a table of their own


@dataclass(frozen=True)
class TimedStep(schedule.ShownStep):
    seconds: float | None  # None if the device keeps no time


class Profile(layout.Report):
    """Where a run's time goes. Print it, write it out with `save_trace()`, or read its fields."""

    device: str
    steps: tuple[TimedStep, ...]  # those of `explain()`, each followed by any that ran inside it
    seconds: float | None  # of an ordinary warm run, with replay and overlapping chunks

    def __init__(self, engine: Engine, feeds: Mapping[str, Any]) -> None:
        inputs, values, device_feeds = engine.admit(feeds)
        plan = engine.plan(engine.outputs, inputs, values)

        def whole() -> None:
            engine.run(engine.outputs, feeds, "cpu")

        with compiling():
            for _ in range(2):  # one run compiles, and the next is recorded
                whole()
        program = schedule.flatten(plan)
        stepwise = partial(timing.time_steps, engine, plan, program, values, device_feeds)
        seconds = timing.median_run(whole)[0]
        self._spans = timing.median_run(stepwise)[1]

        self._by_step = defaultdict(list)
        for span in self._spans:
            self._by_step[span.step].append(span)
        self.device = engine.choice.name
        every = timing.steps_of(program)
        shown = {at: step for at, step in every if len(at) == 1 or at in self._by_step}
        self._steps_at = self._timed(shown)
        self.steps = tuple(self._steps_at.values())
        self.seconds = None if _sum(self.steps) is None else seconds

    def _timed(self, steps: Mapping[Address, Step]) -> dict[Address, TimedStep]:
        """An If, a Loop or a Scan keeps only the time that the steps inside it did not take."""
        whole = {at: _elapsed(step, self._by_step[at]) for at, step in steps.items()}
        inside = defaultdict[Address, float](float)
        for at, seconds in whole.items():
            inside[at[:-2]] += seconds or 0
        own = {at: seconds and max(seconds - inside[at], 0.0) for at, seconds in whole.items()}
        return {at: TimedStep(*schedule.shown_as(steps[at], self.device), own[at]) for at in steps}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which ui.perfetto.dev and chrome://tracing open."""
        trace = {"traceEvents": list(self._trace_events()), "displayTimeUnit": "ms"}
        Path(path).write_text(json.dumps(trace, allow_nan=False), encoding="utf-8")

    def _trace_events(self) -> Iterator[dict[str, Any]]:
        tracks = {_HOST_TRACK: "cpu"} | ({} if self.device == "cpu" else {_GPU_TRACK: self.device})
        for track, name in tracks.items():
            yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for span in self._spans:
            step = self._steps_at[span.step]
            details = {"step": span.step[0] + 1, "nodes": step.nodes}
            details |= {"bytes": span.moved_bytes} if step.place in schedule.TRANSFERS else {}
            event = {"name": step.operator, "cat": step.place, "pid": 1, "args": details}
            if step.place == "cpu":
                yield event | _slice(_HOST_TRACK, *span.host)
            elif span.gpu:
                yield event | _slice(_HOST_TRACK, *span.host) | {"name": f"queue {step.operator}"}
                yield event | _slice(_GPU_TRACK, *span.gpu)
            else:
                yield event | {"ph": "i", "tid": _GPU_TRACK, "ts": span.host[0] * 1e6}

    def __rich__(self) -> RenderableType:
        tables: list[RenderableType] = [self._steps(), ""]
        if len(self.steps) > _MANY_STEPS:
            tables += [self._operators(), ""]
        return Group(*tables, *map(Text, self._summary()))

    def _steps(self) -> Table:
        headers = "#", "where", "step", "time", "share"
        table = layout.new_table(*headers, rigid=["where"], right=["#", "time", "share"])
        total = _sum(self.steps)
        for at, step in self._steps_at.items():
            title, indent = layout.step_title(step.operator, step.nodes), len(at) - 1
            if step.place in schedule.TRANSFERS:
                title.append(f" {byte_size(self._moved([at]))}", "dim")
            if indent and at[-1] == 0:
                calls = len(self._by_step[at])
                heading = Text(f"{at[-2]}{f', {calls:,} times' if calls > 1 else ''}:", "dim")
                table.add_row("", "", Padding.indent(heading, indent - 1))
            number, shown = "" if indent else str(at[0] + 1), Padding.indent(title, indent)
            table.add_row(number, layout.place(step.place), shown, *_time(step.seconds, total))
        return table

    def _operators(self) -> Table:
        figures = "steps", "time", "share"
        table = layout.new_table("operator", *figures, right=figures)
        total, counts = _sum(self.steps), Counter(step.operator for step in self.steps)
        times = {name: _sum([s for s in self.steps if s.operator == name]) for name in counts}
        for name in sorted(counts, key=lambda name: -(times[name] or 0)):
            table.add_row(name, str(counts[name]), *_time(times[name], total))
        return table

    def _summary(self) -> Iterator[str]:
        for place in schedule.TRANSFERS if self.device != "cpu" else ():
            chosen = [at for at, step in self._steps_at.items() if step.place == place]
            count = sum(bool(span.moved_bytes) for at in chosen for span in self._by_step[at])
            moved = self._moved(chosen)
            seconds = _sum([self._steps_at[at] for at in chosen])
            taken = f" in {duration(seconds)}" if seconds else ""
            yield f"{place.capitalize()}s: {count}, of {byte_size(moved)}{taken}"
        if self.seconds is None:
            yield f"The events of {self.device} carry no time, so its steps show none."
            return
        chunks = len(self._by_step[0,])
        over = f", over {chunks:,} chunks" if chunks > 1 else ""
        yield f"One step at a time{over}: {duration(_sum(self.steps))}"
        yield f"An ordinary warm run on {self.device}: {duration(self.seconds)}"

    def _moved(self, steps: Sequence[Address]) -> int:
        return sum(span.moved_bytes for at in steps for span in self._by_step[at])


def _elapsed(step: Step, spans: Sequence[timing.Span]) -> float | None:
    intervals = [span.host if step.place == "host" else span.gpu for span in spans]
    return sum(end - start for start, end in filter(None, intervals)) if all(intervals) else None


def _sum(steps: Sequence[TimedStep]) -> float | None:
    known = [step.seconds for step in steps if step.seconds is not None]
    return sum(known) if len(known) == len(steps) else None


def _time(seconds: float | None, total: float | None) -> tuple[str, str]:
    return duration(seconds), NOTHING if seconds is None or not total else f"{seconds / total:.1%}"


def _slice(track: int, start: float, end: float) -> dict[str, Any]:
    return {"ph": "X", "tid": track, "ts": start * 1e6, "dur": (end - start) * 1e6}
