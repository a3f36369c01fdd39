"""The way in for a table: Arrow columns become a model's feeds, with categories as their codes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpurt.admission import Names
from gpurt.engine import Engine
from gpurt.errors import InputError, UnsupportedError
from gpurt.graph import Graph
from gpurt.tables import blame, categories, hashes
from gpurt.tables.inputs import Given, Input, host_array, require_text, unnest
from gpurt.tables.strings import Encoders
from gpurt.types import TensorType


class Intake:
    """`graph` is the engine's own, or one that differs from it only in what nothing needs."""

    def __init__(self, engine: Engine, graph: Graph) -> None:
        names = [name for name in graph.inputs if name not in engine.model.defaults]
        types, unknown = _column_types(graph, names), categories.unknown_integers(graph, names)
        graph, self.hashed = hashes.hash_early(graph, names)
        self._graph, self.codings = categories.code_strings(graph, names)
        self.engine = engine.with_graph(self._graph) if self.codings or self.hashed else engine
        codes = {name: coding.codes for name, coding in self.codings.items()}
        self.inputs = [
            Input(name, type_, codes.get(name), unknown.get(name), engine.model.features)
            for name, type_ in types.items()
        ]
        self._encode = Encoders(engine, self.codings)

    def feeds(self, given: Given) -> dict[str, Any]:
        feeds, strings, shapes, rows = {}, {}, {}, row_count(given)
        for target in self.inputs:
            columns, row = unnest(target, given[target.name])
            if target.name in self.hashed:
                fill = self.hashed[target.name]
                feeds[target.name] = hashes.of_column(target, *columns[0], fill)[:, None]
                continue
            if target.name not in self.codings:
                feeds[target.name] = host_array(target, columns, (rows, *row), self.engine.threads)
                continue
            for column in columns:
                require_text(target, *column)
            strings[target.name] = [values for _, values in columns]
            shapes[target.name] = rows, *row
        if strings:
            with self.engine.device():
                feeds |= {n: x.reshape(shapes[n]) for n, x in self._encode(strings).items()}
        return feeds

    def run(self, values: Names, feeds: Mapping[str, Any], given: Given) -> list[np.ndarray]:
        """The values for `feeds`, which were made from `given`. An error names its cell."""

        def compute(value: str) -> np.ndarray:
            return self.engine.run((value,), feeds, "cpu")[0]

        try:
            return self.engine.run(values, feeds, "cpu")
        except InputError as error:
            if cell := blame.refused_cell(self._graph, compute, given):
                raise cell from error
            raise


def row_count(given: Given) -> int:
    return len(next(iter(given.values()))[0][1])


def _column_types(graph: Graph, names: list[str]) -> dict[str, TensorType]:
    if not names:
        raise UnsupportedError("the model has no inputs, so it cannot score a table; use `run`")
    for name in names:
        if not isinstance(type_ := graph.types[name], TensorType) or type_.rank == 0:
            kind = "scalar" if isinstance(type_, TensorType) else type_
            raise UnsupportedError(f"input {name!r} is a {kind}, which has no rows; use `run`")
    return {name: graph.tensor(name) for name in names}
