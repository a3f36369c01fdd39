"""Read Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpurt.tables.files.job import Batch, Need, batch_rows
from gpurt.tables.matching import Kind, kinds_of


class ParquetFile:
    def __init__(self, path: Path) -> None:
        # With a buffer, a row group is read page by page, not all at once.
        self._file = pq.ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 16, pre_buffer=False)
        self.names = self._file.schema_arrow.names

    def kinds(self) -> list[Kind]:
        return kinds_of(self._file.schema_arrow)

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        names, metadata = [self.names[i] for i, _ in needs], self._file.metadata
        if not metadata.num_rows:
            empty = self._file.schema_arrow.empty_table()
            yield [empty.column(i) for i, _ in needs], 1.0
            return
        groups = range(metadata.num_row_groups)
        size = sum(metadata.row_group(group).total_byte_size for group in groups)
        step, read = batch_rows(size / metadata.num_rows), 0
        for batch in self._file.iter_batches(step, columns=list(dict.fromkeys(names))):
            read += batch.num_rows
            yield [pa.chunked_array([batch[name]]) for name in names], read / metadata.num_rows

    def place(self, row: int) -> str:
        return f"row {row}"
