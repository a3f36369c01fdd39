"""Run made-up batches, so that compiling and capturing are over before the first request."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt.devices.switch import compiling
from gpurt.engine import Engine
from gpurt.errors import InputError, UnsupportedError
from gpurt.insight.samples import Lengths, make_feeds, usual_batch
from gpurt.tables.model import TableModel

_RUNS = 2  # the first compiles, and the second is captured


def batch_sizes(max_rows: int) -> list[int]:
    """Small batches are padded to a power of two, so these stand for all the others."""
    if not isinstance(max_rows, int | np.integer) or max_rows < 1:
        raise InputError(f"max_rows is {max_rows!r}, expected an integer from 1 up")
    return [*(1 << bit for bit in range(int(max_rows - 1).bit_length())), int(max_rows)]


@compiling()
def warm_session(
    engine: Engine, tables: Callable[[], TableModel], max_rows: int, feeds: Mapping[str, Any] | None
) -> None:
    sizes, is_made_up = batch_sizes(max_rows), feeds is None
    run = partial(engine.run, engine.outputs, output_device=None)
    if feeds is None:
        try:
            run(feeds := make_feeds(engine.model, Lengths(engine.model, 1)))
        except InputError as error:
            raise InputError(f"made-up feeds will not do, so pass feeds=: {error}") from error
    _repeat(run, feeds)
    if not Lengths(engine.model, 1).has_batch:
        return
    inputs, values, on_gpu = engine.admit(feeds)
    arrays = dict(zip(inputs, values, strict=True))
    for rows in sizes if max_rows > 1 else ():
        _repeat(run, {name: _with_rows(x, rows, engine, name) for name, x in arrays.items()})
    if usual_batch(engine.model) > 1 and (is_made_up or not on_gpu):
        with suppress(InputError, UnsupportedError):  # not every such model can score a table
            _warm_predict(tables(), arrays, sizes)


def _with_rows(x: Any, rows: int, engine: Engine, name: str) -> Any:
    declared = getattr(engine.model.graph.types[name], "shape", ())
    is_batch = declared is None or (declared and not isinstance(declared[0], int))
    return x[np.arange(rows) % len(x)] if is_batch and np.ndim(x) and len(x) else x


def _warm_predict(model: TableModel, feeds: Mapping[str, Any], sizes: list[int]) -> None:
    columns, record = dict[str, list[Hashable]](), dict[Hashable, Any]()
    for target in model.scorer.inputs:
        cells = feeds[target.name][:1].ravel().tolist()
        columns[target.name] = [f"{target.name} {i}" for i in range(len(cells))]
        record |= zip(columns[target.name], cells, strict=True)
    warm_tables(partial(model.predict, columns=columns), record, sizes)


@compiling()
def warm_tables(score: Callable[[Any], object], record: dict[Any, Any], sizes: list[int]) -> None:
    """Score the record alone, and as the rows of tables."""
    score(record)  # the first of its form goes the way of a table
    _repeat(score, record)
    for rows in sizes:
        _repeat(score, {name: pa.repeat(value, rows) for name, value in record.items()})
    if texts := [name for name, value in record.items() if isinstance(value, str)]:
        long = {name: pa.array([record[name]], pa.large_string()) for name in texts}  # as pandas's
        score({name: [value] for name, value in record.items()} | long)


def _repeat(score: Callable[[Any], object], x: Any) -> None:
    for _ in range(_RUNS):
        score(x)
