"""What a user asks of a file, and what the reader of each format offers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gpurt.printing import Note
from gpurt.tables.errors import listed
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Header, Kind, find_all, goes_by_position, match

# A batch ends at whichever comes first.
BATCH_ROWS, BATCH_BYTES = 1 << 16, 1 << 24
_MOST_LISTED = 200

Need = tuple[int, Input | None]  # a column's position, and the input that it feeds, if any
Batch = tuple[list[pa.ChunkedArray], float]  # a column for each need; the share that is read


@dataclass(frozen=True)
class Job:
    columns: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # These three are for text.
    encoding: str = "utf-8"
    decimal: str | None = None
    has_header: bool = True
    # These two are settled once for a folder, so that its files cannot disagree.
    features: Mapping[str, list[str]] | None = None  # each input's columns
    kept: Mapping[str, pa.Field] | None = None  # the types that hold every file's values


def choose(inputs: Sequence[Input], header: Header, job: Job) -> dict[str, list[int]]:
    """The positions of each input's columns. The user is told of what was chosen for them."""
    columns, kept = job.features or job.columns or None, find_all(job.keep, header.names)
    if inputs[0].features and not job.has_header and not columns:
        columns = tuple(name for i, name in enumerate(header.names) if name and i not in kept)
    picks = match(inputs, header, columns, spare=kept, option="--columns")
    if goes_by_position(inputs, header, columns):
        places = sorted({i for own in picks.values() for i in own})
        taker = f"input {inputs[0].name!r}" if len(inputs) == 1 else "the model"
        taken = listed((header.names[i] for i in places), _MOST_LISTED)
        note = Note(f"{taker} takes these columns by position: {taken}")
        warnings.warn(note, stacklevel=1)
        if fed := [header.names[i] for i in kept if i in places]:
            doubt = "if that is no feature, one is missing; if it is, name them with --columns"
            warnings.warn(f"the kept {listed(fed)} is also fed to the model; {doubt}", stacklevel=1)
    return picks


class Reader:
    names: list[str]

    def kinds(self) -> list[Kind]:
        raise NotImplementedError

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        """At least one batch. A `CellError` counts rows from the start of its batch."""
        raise NotImplementedError

    def field(self, i: int) -> pa.Field | None:
        """A column's type, if the file declares it."""
        return None

    def place(self, row: int) -> str:
        """How a message names a row."""
        return f"row {row}"


def batch_rows(row_bytes: float) -> int:
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))


def rebatched(pieces: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """At least one table, of about a batch's size whatever the size of the pieces."""
    waiting, rows, held, is_first = list[pa.RecordBatch](), 0, 0.0, True
    coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    for piece in filter(len, pieces):
        decoded_bytes = piece.get_total_buffer_size() + sum(_growth(piece[name]) for name in coded)
        row_bytes = decoded_bytes / len(piece)
        for first in range(0, len(piece), step := batch_rows(row_bytes)):
            waiting.append(part := piece.slice(first, step))
            rows, held = rows + len(part), held + len(part) * row_bytes
            if rows >= BATCH_ROWS or 2 * held >= BATCH_BYTES:
                yield pa.Table.from_batches(waiting).combine_chunks()
                waiting, rows, held, is_first = [], 0, 0, False
    if waiting or is_first:
        yield pa.Table.from_batches(waiting, None if waiting else schema).combine_chunks()


def _growth(column: pa.DictionaryArray) -> int:
    """The bytes that a column of strings gains by being decoded."""
    try:
        lengths = pc.binary_length(column.dictionary)
    except pa.ArrowNotImplementedError:  # its entries are numbers
        return 0
    return (pc.sum(lengths.take(column.indices)).as_py() or 0) - column.dictionary.nbytes
