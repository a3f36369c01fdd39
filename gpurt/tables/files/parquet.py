"""Read Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpurt.tables.files.job import Batch, Need, Reader, batch_rows, rebatched
from gpurt.tables.matching import Kind, kinds_of

_PIECE_ROWS = 1024  # read at a time, where nothing says how large they are once decoded


class ParquetFile(Reader):
    def __init__(self, path: Path) -> None:
        # With a buffer, a row group is read page by page, not all at once.
        self._file = pq.ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 16, pre_buffer=False)
        self._schema = self._file.schema_arrow
        self.names = self._schema.names

    def kinds(self) -> list[Kind]:
        return kinds_of(self._schema)

    def field(self, i: int) -> pa.Field:
        return self._schema.field(i)

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        schema = pa.schema(map(self.field, dict.fromkeys(i for i, _ in needs)))
        pieces = self._file.iter_batches(self._piece_rows(schema), columns=schema.names)
        total, read = self._file.metadata.num_rows, 0
        for table in rebatched(pieces, schema):
            read += len(table)
            yield [table[self.names[i]] for i, _ in needs], read / max(total, 1)

    def _piece_rows(self, schema: pa.Schema) -> int:
        """A file's own sizes are no guide: a value that repeats is stored once."""
        try:
            return batch_rows(sum(type_.bit_width for type_ in schema.types) / 8)
        except ValueError:  # some of the types have no fixed width
            sample = next(self._file.iter_batches(1, columns=schema.names), None)
            return min(batch_rows(sample.nbytes if sample else 0), _PIECE_ROWS)
