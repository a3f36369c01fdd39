"""What a user asks of a file, and what the reader of each format offers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from gpurt.tables.inputs import Input
from gpurt.tables.matching import Header

# A batch ends at whichever comes first.
BATCH_ROWS, BATCH_BYTES = 1 << 16, 1 << 24

Need = tuple[int, Input | None]  # a column's position, and the input that it feeds, if any
Batch = tuple[list[pa.ChunkedArray], float]  # a column for each need; the share that is read


@dataclass(frozen=True)
class Job:
    columns: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # The rest is for delimited text.
    encoding: str = "utf-8"
    decimal: str | None = None
    has_header: bool = True


class Reader(Header, Protocol):
    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        """At least one batch. A `CellError` counts rows from the start of the file."""

    def place(self, row: int) -> str:
        """How a message names a row."""


def batch_rows(row_bytes: float) -> int:
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))
