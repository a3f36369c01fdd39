"""A model that is ready for tables: Arrow columns in, Arrow columns out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt.engine import Engine
from gpurt.errors import InputError
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Given, decoded
from gpurt.tables.intake import Intake, row_count
from gpurt.tables.outputs import plan_outputs, require_distinct


class Scorer(Intake):
    def __init__(self, engine: Engine) -> None:
        graph = drop_identities(engine.model.graph)
        self.outputs = plan_outputs(graph, engine.outputs, engine.model.classes)
        self._values = tuple(dict.fromkeys(output.value for output in self.outputs))
        graph.outputs = list(self._values)
        super().__init__(engine, graph)
        lengths = [each.type.shape[0] for each in self.inputs if each.type.shape]
        self.fixed_rows = next((n for n in lengths if isinstance(n, int) and n), None)

    def compute(self, feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Each output's `value`, from feeds in which categories are their codes."""
        return dict(zip(self._values, self.engine.run(self._values, feeds, "cpu"), strict=True))

    def score(self, given: Given) -> pa.RecordBatch:
        """The results, row for row."""
        rows = row_count(given)
        if not rows:
            return self._score_nothing(given)
        if self.fixed_rows in (None, rows):
            return self._score(given, self.feeds(given), rows)
        return self._score_in_steps(given, rows, self.fixed_rows)

    def _score_nothing(self, given: Given) -> pa.RecordBatch:
        """Only a run tells which columns there are, and not every model runs on no rows."""
        feeds = self.feeds(given)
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

    def _score(self, given: Given, feeds: dict[str, Any], rows: int) -> pa.RecordBatch:
        arrays = dict(zip(self._values, self.run(self._values, feeds, given), strict=True))
        columns = [c for out in self.outputs for c in out.columns(arrays[out.value], rows)]
        require_distinct([name for name, _ in columns])
        return pa.record_batch(dict(columns))
