"""Read a file as `gpurt run` does, but into the plain feeds that the model itself takes."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpurt.engine import Engine
from gpurt.errors import InputError
from gpurt.importers import Model
from gpurt.insight.samples import required_inputs
from gpurt.symbols import shown
from gpurt.tables.categories import missing_category
from gpurt.tables.files import each_batch
from gpurt.tables.files.formats import reading
from gpurt.tables.files.job import Job
from gpurt.tables.inputs import Column, Given, Input, decoded, host_array, require_text, unnest
from gpurt.tables.scorer import Scorer
from gpurt.types import TensorType

Feeds = dict[str, np.ndarray]


def _has_rows(model: Model) -> bool:
    """Whether the inputs could all have one first dimension, as the columns of a table do."""
    types = required_inputs(model).values()
    if not all(isinstance(type_, TensorType) and type_.rank != 0 for type_ in types):
        return False
    first = {shown(x.shape[0]) for x in types if isinstance(x, TensorType) and x.shape}
    return len(first - {None}) <= 1


def _read_arrays(path: Path, model: Model) -> Feeds:
    """The arrays of an .npz file that are named after inputs, each one whole."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in model.graph.inputs if name in arrays}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: it is not an .npz file of plain arrays: {error}") from error


def read_feeds(
    path: Path, engine: Engine, job: Job, rows: int
) -> Iterator[tuple[range | None, Feeds]]:
    """Each batch's rows, if any, and feeds. A model that fixes its batch overrules `rows`."""
    if path.suffix.lower() == ".npz" and not _has_rows(engine.model):
        yield None, _read_arrays(path, engine.model)
        return
    scorer = Scorer(engine)

    def feeds_of(given: Given) -> Feeds:
        return {target.name: _feed(target, given[target.name]) for target in scorer.inputs}

    first, fixed = 0, scorer.fixed_rows
    with reading(path, scorer.inputs, job) as reader:
        pieces = (feeds for feeds, _, _ in each_batch(reader, scorer.inputs, job, feeds_of))
        for feeds in _regrouped(pieces, fixed or rows):
            count = _rows(feeds)
            if fixed:  # the last row fills the last batch
                feeds = {n: x[np.minimum(np.arange(fixed), count - 1)] for n, x in feeds.items()}
            yield range(first, first + count), feeds
            first += count
        if not first:
            raise InputError("it has no rows")


def _feed(target: Input, columns: list[Column]) -> np.ndarray:
    rows = len(columns[0][1])
    columns, row = unnest(target, columns)
    if (categories := target.categories) is not None:
        for column in columns:
            require_text(target, *column)
        unknown = next(text for n in itertools.count() if (text := "?" * n) not in categories)
        null = missing_category(categories) or unknown
        columns = [(n, decoded(x).cast(pa.large_string()).fill_null(null)) for n, x in columns]
    return host_array(target, columns, (rows, *row))


def _regrouped(pieces: Iterator[Feeds], rows: int) -> Iterator[Feeds]:
    held: list[Feeds] = []
    for piece in filter(_rows, pieces):
        held.append(piece)
        if (total := sum(map(_rows, held))) >= rows:
            joined, whole = _joined(held), total - total % rows
            for at in range(0, whole, rows):
                yield {name: x[at : at + rows] for name, x in joined.items()}
            held = [{name: x[whole:] for name, x in joined.items()}] if whole < total else []
    if held:
        yield _joined(held)


def _joined(pieces: list[Feeds]) -> Feeds:
    try:
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    except ValueError as error:
        raise InputError(f"its rows differ in shape: {error}") from error


def _rows(feeds: Feeds) -> int:
    return len(next(iter(feeds.values())))
