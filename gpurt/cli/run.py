"""`gpurt run`."""

from __future__ import annotations

import csv
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpurt import InferenceSession
from gpurt.cli import options


class Mark(StrEnum):
    POINT = "point"
    COMMA = "comma"


def run(
    model: options.Model,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A .csv, .tsv, .parquet or .npz file, or a folder of Parquet."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUTPUT",
            help="A file of any of those kinds, or a folder for a folder. Else CSV is printed.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Columns to carry into the output, such as id,date."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The columns that feed the model, in its order."),
    ] = None,
    device: options.Device = None,
    encoding: Annotated[
        str, typer.Option("--encoding", metavar="NAME", help="Of a text INPUT, such as cp1252.")
    ] = "utf-8",
    decimal: Annotated[
        Mark | None, typer.Option(help="The decimal mark, where a text INPUT leaves it in doubt.")
    ] = None,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="A text INPUT has none: call its columns 1, 2...")
    ] = False,
    raw_text: Annotated[
        bool, typer.Option("--raw-text", help="Write text that looks like a formula as it is.")
    ] = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Score the files on this Dask scheduler's workers."),
    ] = None,
) -> None:
    """Score the rows of a file."""
    from gpurt.cli import scoring  # with pyarrow, which the other commands start faster without
    from gpurt.tables.files.job import Job

    mark = {Mark.POINT: ".", Mark.COMMA: ",", None: None}[decimal]
    job = Job(_names(columns), _names(keep), encoding, mark, has_header=not no_header)
    scoring.check_paths(source, output)
    if scheduler is None:
        scoring.score_here(InferenceSession(model, device=device), source, output, job, raw_text)
    else:
        scoring.score_on_cluster(scheduler, model, device, source, output, job, raw_text)


def _names(lists: list[str] | None) -> tuple[str, ...]:
    """An option may be repeated, and each is a line of CSV."""
    lines = [line for each in lists or () for line in each.splitlines()]
    return tuple(name for row in csv.reader(lines, skipinitialspace=True) for name in row if name)
