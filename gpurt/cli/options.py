"""The arguments and options that several commands take."""

from __future__ import annotations

import csv
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gpurt.tables.files.job import Job


class Mark(StrEnum):
    POINT = "point"
    COMMA = "comma"


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's file.")]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="DEVICE",
        help="auto, cpu, cuda or cuda:N. Without it, GPURT_DEVICE decides, or else auto.",
    ),
]

# How a file is read.
Columns = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="The columns that feed the model, in its order."),
]
Encoding = Annotated[
    str, typer.Option("--encoding", metavar="NAME", help="Of a text INPUT, such as cp1252.")
]
Decimal = Annotated[
    Mark | None, typer.Option(help="The decimal mark, where a text INPUT leaves it in doubt.")
]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="A text INPUT has none: call its columns 1, 2...")
]


def job(
    columns: list[str] | None,
    encoding: str,
    decimal: Mark | None,
    no_header: bool,
    keep: list[str] | None = None,
) -> Job:
    from gpurt.tables.files.job import Job

    mark = {Mark.POINT: ".", Mark.COMMA: ",", None: None}[decimal]
    return Job(_names(columns), _names(keep), encoding, mark, has_header=not no_header)


def _names(lists: list[str] | None) -> tuple[str, ...]:
    """An option may be repeated, and each is a line of CSV."""
    lines = [line for each in lists or () for line in each.splitlines()]
    return tuple(name for row in csv.reader(lines, skipinitialspace=True) for name in row if name)
