"""Feeds for the commands that study a model: read from a file, or else made up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpurt.engine import Engine
from gpurt.errors import InputError
from gpurt.insight import samples

if TYPE_CHECKING:
    from gpurt.tables.files.job import Job

Input = Annotated[
    Path | None,
    typer.Argument(
        metavar="INPUT", help="Any file that `run` reads. Without it, inputs are made up."
    ),
]
Batch = Annotated[
    int | None,
    typer.Option(
        "--batch",
        metavar="ROWS",
        min=1,
        help="Rows in a batch. Without it, 1,000 of a table, or one image or sentence.",
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=LENGTH",
        help=f"The length of another named dimension, else {samples.FREE_LENGTH}. Repeatable.",
    ),
]


@dataclass(frozen=True)
class Feeding:
    feeds: dict[str, Any]
    source: str
    rows: range | None = None  # of a table

    def __str__(self) -> str:
        if self.rows is None:
            return self.source
        return f"rows {self.rows[0]:,} to {self.rows[-1]:,} of {self.source}"


def batch_for(engine: Engine, batch: int | None) -> int:
    return batch or samples.usual_batch(engine.model)


def parse_dims(pairs: list[str] | None) -> dict[str, int]:
    dims = {}
    for pair in pairs or ():
        name, _, length = pair.rpartition("=")
        if not name or not length.strip().isdecimal() or len(length) > 18:
            raise InputError(f"--dim is {pair!r}, expected NAME=LENGTH, such as sequence=128")
        dims[name] = int(length)
    return dims


@contextmanager
def batches(
    engine: Engine, path: Path | None, job: Job, batch: int | None, dims: list[str] | None
) -> Iterator[Iterator[Feeding]]:
    """At least one batch. A failure on made-up inputs says what to do instead."""
    model, rows = engine.model, batch_for(engine, batch)
    if path is not None:
        if dims:
            raise InputError("--dim is for made-up inputs; INPUT has dimensions of its own")
        from gpurt.insight.reading import read_feeds

        read = read_feeds(path, engine, job, rows)
        yield (Feeding(feeds, str(path), span) for span, feeds in read)
        return
    lengths = samples.Lengths(model, rows, parse_dims(dims))
    made_up = Feeding(samples.make_feeds(model, lengths), f"made-up inputs{lengths.clause()}")
    try:
        yield iter([made_up])
    except InputError as error:
        fix = "Give an INPUT file, or --dim."
        raise InputError(f"{error}\nThat was on {made_up}. {fix}") from error
