"""`gpurt run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gpurt.cli import options
from gpurt.engine import Request


def run(
    model: options.Model,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="A .csv, .tsv, .jsonl, .parquet or .npz file, a folder of Parquet, or - for CSV on"
            " standard input. Text may be compressed.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUTPUT",
            help="A .csv, .tsv, .parquet or .npz file, or a folder. Else CSV is printed.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Columns to carry into the output, such as id,date."),
    ] = None,
    columns: options.Columns = None,
    device: options.Device = None,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    no_header: options.NoHeader = False,
    raw_text: Annotated[
        bool, typer.Option("--raw-text", help="Write text that looks like a formula as it is.")
    ] = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Score the files on this Dask scheduler's workers."),
    ] = None,
) -> None:
    """Score the rows of a file."""
    from gpurt.cli import jobs

    job = options.job(columns, encoding, decimal, no_header, keep)
    jobs.check_paths(source, output)
    request, scoring = Request.of(model, device), jobs.FileRun(source, output, job, raw_text)
    if scheduler is None:
        scoring.here(request.load())
    else:
        scoring.on_cluster(scheduler, request)
