"""What `session.explain()` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpurt.engine import Engine
from gpurt.executor.program import Step
from gpurt.insight import dot, layout, memory, samples, schedule
from gpurt.insight.names import value_names
from gpurt.insight.samples import Lengths
from gpurt.insight.sizes import sizes_in
from gpurt.insight.units import byte_size
from gpurt.printing import printable
from gpurt.types import describe, element

_LISTED = 6  # values of one transfer


@dataclass(frozen=True)
class Value:
    """A step's result for the batch that was asked about. What is not known is None."""

    name: str
    type: str  # as onnxruntime spells it: "tensor(float)"
    shape: tuple[int | None, ...] | None
    nbytes: int | None


@dataclass(frozen=True)
class PlannedStep(schedule.ShownStep):
    results: tuple[Value, ...]


class Explanation(layout.Report):
    """A session's plan. Print it, draw it with `to_dot()`, or read its fields."""

    device: str
    steps: tuple[PlannedStep, ...]
    peak_bytes: int | None  # on `device`, weights included; None if some sizes are not known

    def __init__(self, engine: Engine, batch: int, dims: Mapping[str, int] | None) -> None:
        model, lengths = engine.model, Lengths(engine.model, batch, dims)
        rows = Lengths(model, min(batch, 1), dims)  # feeds of this form, which take no memory
        forms: list[Any] = list(map(rows.given_to, samples.required_inputs(model).values()))
        feeds = [np.broadcast_to(np.empty((), element(x)), getattr(x, "shape", ())) for x in forms]
        plan = engine.plan(engine.outputs, values=feeds)
        program = schedule.flatten(plan)
        sizes, shown = sizes_in(program, lengths), value_names(program.graph)

        def value(slot: int) -> Value:
            name, size = program.names[slot], sizes[slot]
            return Value(shown[name], str(program.graph.types[name]), size.shape, size.nbytes)

        def planned(step: Step) -> PlannedStep:
            results = tuple(value(slot) for slot in step.outputs if slot in sizes)
            return PlannedStep(*schedule.shown_as(step, self.device), results)

        self.device = engine.choice.name
        self.steps = tuple(map(planned, program.steps))
        # Only names and figures are kept, so that a report does not hold on to a session's memory.
        self._inputs = {name: describe(model.graph.types[name]) for name in model.graph.inputs}
        self._defaults = set(model.defaults)
        self._outputs = {name: describe(model.declared_outputs[name]) for name in engine.outputs}
        self._links = dot.links(program, engine.outputs, lambda slot: _type_text(value(slot)))
        self._lengths = lengths

        chunks = plan.chunking(feeds, batch) if feeds and lengths.has_batch else None
        self._chunks = chunks if chunks and chunks.rows < batch else None
        each = sizes_in(program, Lengths(model, chunks.rows, dims)) if chunks else sizes
        self._memory = memory.peak_parts(program, sizes, each, self._chunks, engine.gpu is not None)
        complete = all(size.nbytes is not None for size in sizes.values())
        self.peak_bytes = sum(self._memory.values()) if complete else None

    def to_dot(self) -> str:
        """The plan in Graphviz's language, coloured by device."""
        return dot.draw(self._inputs, self.steps, self._outputs, self._links)

    def __rich__(self) -> RenderableType:
        title = f"The plan on {self.device}{self._lengths.clause()}:"
        summary = (Text(printable(line)) for line in self._summary())
        return Group(self._edges(), "", Text(printable(title)), "", self._steps(), "", *summary)

    def _edges(self) -> Table:
        table = layout.new_table("", "name", "type", rigid=[""])
        for kind, types in ("input", self._inputs), ("output", self._outputs):
            for i, (name, type_) in enumerate(types.items()):
                note = ", with a default" if kind == "input" and name in self._defaults else ""
                table.add_row("" if i else f"{kind}s", *layout.cells(name, type_ + note))
        return table

    def _steps(self) -> Table:
        headers = "#", "where", "step, and its results", "type", "size"
        table = layout.new_table(*headers, rigid=["where"], right=["#", "size"])
        for number, step in enumerate(self.steps, 1):
            title, results = layout.step_title(step.operator, step.nodes), step.results
            moved = byte_size(_total(results)) if step.place in schedule.TRANSFERS else ""
            table.add_row(str(number), layout.place(step.place), title, "", moved)
            cut = moved and len(results) > _LISTED
            for result in results[: _LISTED - 1] if cut else results:
                name, type_ = layout.cells(result.name, _type_text(result))
                table.add_row("", "", Padding.indent(name, 2), type_, byte_size(result.nbytes))
            if cut:
                table.add_row("", "", Padding.indent(f"and {len(results) - _LISTED + 1} more", 2))
        return table

    def _summary(self) -> Iterator[str]:
        for place in schedule.TRANSFERS if self.device != "cpu" else ():
            steps = [step for step in self.steps if step.place == place]
            moved = _total(tuple(result for step in steps for result in step.results))
            size = f", of {byte_size(moved)}" if moved else ""
            yield f"{place.capitalize()}s: {len(steps)}{size}"
        if self._chunks:
            yield f"Chunks: {self._chunks.rows:,} rows each, {self._chunks.at_once} at a time"
        bound = "at least " if self.peak_bytes is None else ""
        parts = ", ".join(f"{part} {byte_size(count)}" for part, count in self._memory.items())
        yield f"Estimated peak memory: {bound}{byte_size(sum(self._memory.values()))} ({parts})"


def _total(values: tuple[Value, ...]) -> int | None:
    known = [value.nbytes for value in values if value.nbytes is not None]
    return sum(known) if len(known) == len(values) else None


def _type_text(value: Value) -> str:
    """The short form of a type, with the shape that it has here: "float[8, 3]"."""
    if not value.type.startswith("tensor("):
        return value.type.replace("tensor(", "").replace(")", "", 1)
    dims = ["..."] if value.shape is None else ["?" if n is None else str(n) for n in value.shape]
    return f"{value.type[len('tensor(') : -1]}[{', '.join(dims)}]"
