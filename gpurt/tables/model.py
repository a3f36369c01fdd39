"""Score whatever holds rows in this process's memory, and answer in the same kind of container."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpurt.engine import Engine, Request
from gpurt.errors import InputError
from gpurt.tables import containers, frames
from gpurt.tables.errors import CellError
from gpurt.tables.matching import Columns, as_lists, match
from gpurt.tables.records import Routes
from gpurt.tables.scorer import Scorer


class TableModel:
    def __init__(self, engine: Engine) -> None:
        self.request, self.scorer = engine.request, Scorer(engine)
        self._routes = Routes(self.scorer)
        self._labels = [out.strings and out.strings.to_pylist() for out in self.scorer.outputs]

    @classmethod
    def load(cls, request: Request) -> TableModel:
        return cls(request.load())

    def predict(self, table: Any, columns: Columns) -> Any:
        columns = None if columns is None else as_lists(columns)
        if type(table) is dict or isinstance(table, Mapping):
            return self._follow(table, columns) or self._score_dict(table, columns)
        if isinstance(table, list | tuple):
            if len(table) == 1 and type(table[0]) is dict and containers.has_scalars(table[0]):
                return [self.predict(table[0], columns)]
            return self._score(containers.RecordList(table), columns) if table else []
        if isinstance(table, np.ndarray):
            table, columns = containers.split_array(table, self.scorer.inputs, columns)
            return self._score(containers.ColumnDict(table), columns)
        return self._score(frames.open_frame(table), columns)

    def _follow(self, record: Mapping[Any, Any], columns: Columns) -> dict[str, Any] | None:
        """The results of a record like an earlier one, or None if it has to go the long way."""
        if (known := self._routes.feeds(record, columns)) is None:
            return None
        try:
            arrays, names = self.scorer.compute(known[0]), known[1]
        except InputError:
            return None
        results: list[Any] = []
        for out, labels in zip(self.scorer.outputs, self._labels, strict=True):
            cells = arrays[out.value].ravel().tolist()
            results += map(labels.__getitem__, cells) if labels else cells
        return dict(zip(names, results, strict=False)) if len(results) == len(names) else None

    def _score_dict(self, values: Mapping[Any, Any], columns: Columns) -> Any:
        inputs = self.scorer.inputs
        if not containers.is_record(values, inputs, columns):
            return self._score(containers.ColumnDict(values), columns)
        frame = containers.RecordList([values])
        (results,) = self._score(frame, columns)
        if self.scorer.fixed_rows in (None, 1) and list not in map(type, results.values()):
            self._routes.learn(values, columns, frame, list(results))
        return results

    def _score(self, frame: frames.Frame, columns: Columns) -> Any:
        picks = match(self.scorer.inputs, frame, columns)
        given = {n: [(frame.names[i], frame.column(i)) for i in at] for n, at in picks.items()}
        try:
            return frame.like(self.scorer.score(given))
        except CellError as error:
            raise error.at(frame.place(error.row)) from None
