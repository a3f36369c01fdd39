"""A model that is ready for tables: Arrow columns in, Arrow columns out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt.engine import Engine
from gpurt.errors import InputError, UnsupportedError
from gpurt.graph import Graph
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.tables import blame, categories
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Column, Input, decoded, host_array, require_text, unnest
from gpurt.tables.outputs import plan_outputs, require_distinct
from gpurt.tables.strings import Encoder
from gpurt.types import TensorType

Given = Mapping[str, list[Column]]  # each input's columns, all of one length


class Scorer:
    def __init__(self, engine: Engine) -> None:
        graph = drop_identities(engine.model.graph)
        names = [name for name in graph.inputs if name not in engine.model.defaults]
        types = _column_types(graph, names)
        self.outputs = plan_outputs(graph, engine.outputs)
        self._values = tuple(dict.fromkeys(output.value for output in self.outputs))
        graph.outputs = list(self._values)

        unknown = categories.unknown_integers(graph, names)
        self._graph, self.codings = categories.code_strings(graph, names)
        self.engine = engine.with_graph(self._graph) if self.codings else engine
        codes = {name: coding.codes for name, coding in self.codings.items()}
        self.inputs = [Input(n, type_, codes.get(n), unknown.get(n)) for n, type_ in types.items()]
        with engine.device() as xp:
            self._encoders = {name: Encoder(xp, coding) for name, coding in self.codings.items()}

        lengths = [type_.shape[0] for type_ in types.values() if type_.shape]
        self.fixed_rows = next((n for n in lengths if isinstance(n, int) and n), None)

    def compute(self, feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Each output's `value`, from feeds in which categories are their codes."""
        return dict(zip(self._values, self.engine.run(self._values, feeds, "cpu"), strict=True))

    def score(self, given: Given) -> pa.RecordBatch:
        """The results, row for row."""
        rows = _row_count(given)
        if not rows:
            return self._score_nothing(given)
        if self.fixed_rows in (None, rows):
            return self._score(given, self._feeds(given), rows)
        return self._score_in_steps(given, rows, self.fixed_rows)

    def _score_nothing(self, given: Given) -> pa.RecordBatch:
        """Only a run tells which columns there are, and not every model runs on no rows."""
        feeds = self._feeds(given)
        try:
            return self._score(given, feeds, 0)
        except InputError:
            rows = self.fixed_rows or 1
            blanks = {
                name: np.full((rows, *x.shape[1:]), "" if x.dtype == object else 0, x.dtype)
                for name, x in feeds.items()
            }
            return self._score(given, blanks, rows).slice(0, 0)

    def _score_in_steps(self, given: Given, rows: int, step: int) -> pa.RecordBatch:
        """For a model that was exported with a fixed batch. The last row fills the last batch."""
        plain = {name: [(n, decoded(values)) for n, values in given[name]] for name in given}
        results = []
        for first in range(0, rows, step):
            picked = np.minimum(np.arange(first, first + step), rows - 1)
            part = {name: [(n, values.take(picked)) for n, values in plain[name]] for name in plain}
            try:
                results.append(self.score(part))
            except CellError as error:
                raise CellError(first + error.row, error.column, error.problem) from None
        return pa.concat_batches(results).slice(0, rows)

    def _feeds(self, given: Given) -> dict[str, Any]:
        feeds, strings, rows = {}, [], _row_count(given)
        for target in self.inputs:
            columns, row = unnest(target, given[target.name])
            if target.name not in self._encoders:
                feeds[target.name] = host_array(target, columns, (rows, *row))
                continue
            for column in columns:
                require_text(target, *column)
            strings.append((target.name, [values for _, values in columns], (rows, *row)))
        if strings:
            with self.engine.device():
                feeds |= {n: self._encoders[n](cells).reshape(shape) for n, cells, shape in strings}
        return feeds

    def _score(self, given: Given, feeds: dict[str, Any], rows: int) -> pa.RecordBatch:
        def compute(value: str) -> np.ndarray:
            return self.engine.run((value,), feeds, "cpu")[0]

        try:
            arrays = self.compute(feeds)
        except InputError as error:
            if cell := blame.refused_cell(self._graph, compute, given):
                raise cell from error
            raise
        columns = [c for out in self.outputs for c in out.columns(arrays[out.value], rows)]
        require_distinct([name for name, _ in columns])
        return pa.record_batch(dict(columns))


def _row_count(given: Given) -> int:
    return len(next(iter(given.values()))[0][1])


def _column_types(graph: Graph, names: list[str]) -> dict[str, TensorType]:
    if not names:
        raise UnsupportedError("the model has no inputs, so it cannot score a table; use `run`")
    for name in names:
        if not isinstance(type_ := graph.types[name], TensorType) or type_.rank == 0:
            kind = "scalar" if isinstance(type_, TensorType) else type_
            raise UnsupportedError(f"input {name!r} is a {kind}, which has no rows; use `run`")
    return {name: graph.tensor(name) for name in names}
