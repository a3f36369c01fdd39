"""Feeds for the commands that study a model: read from a file, or else made up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from gpurt import InferenceSession
from gpurt.errors import InputError
from gpurt.insight import samples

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


def batch_for(session: InferenceSession, batch: int | None) -> int:
    return batch or samples.usual_batch(session._engine.model)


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
    session: InferenceSession, batch: int | None, dims: list[str] | None
) -> Iterator[Iterator[tuple[str, dict[str, Any]]]]:
    """Each batch's description and feeds. A failure on made-up ones says what to do instead."""
    model = session._engine.model
    lengths = samples.Lengths(model, batch_for(session, batch), parse_dims(dims))
    source = f"made-up inputs{lengths.clause()}"
    try:
        yield iter([(source, samples.make_feeds(model, lengths))])
    except InputError as error:
        raise InputError(
            f"{error}\nThat was on {source}. Give a file of inputs, or --dim."
        ) from error
