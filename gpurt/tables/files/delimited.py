"""Read CSV and its kin. Arrow parses every cell as text, and the model then gives it a type."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpurt.errors import InputError
from gpurt.tables.files import cells, layout
from gpurt.tables.files.job import Batch, Job, Need, rebatched
from gpurt.tables.files.text import Text
from gpurt.tables.files.text_reader import TextReader
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind

# Arrow reads dozens of blocks ahead, so they are small. But a block costs something for each
# column, so a wide file's are larger, or the time would grow with the square of its width.
_BLOCK_BYTES, _BYTES_PER_COLUMN = 1 << 18, 1 << 9
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|average)\W*", re.IGNORECASE)


class DelimitedFile(TextReader):
    def __init__(self, text: Text, inputs: Sequence[Input], job: Job) -> None:
        self.text, self._job, self._quotes_checked, self._done = text, job, False, 0.0
        self._layout = layout.find_layout(text, inputs, job)
        self.names = self._layout.names
        self._schema = pa.schema((str(i), pa.string()) for i in range(len(self.names)))

    def kinds(self) -> list[Kind]:
        return self._layout.kinds

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        numeric = [i for i, target in needs if target and not target.is_text]
        decimal = functools.cache(lambda: self._decimal(numeric))
        readers = [(i, self.typist(i, x, decimal) or self._as_it_stands) for i, x in needs]
        first, last_label = 0, ""
        for table in self._tables([0, *(i for i, _ in needs)]):
            done = self._done  # before the search for a decimal mark moves it
            yield [read(table[str(i)], first) for i, read in readers], done
            first += len(table)
            last_label = table["0"][-1].as_py() if len(table) else last_label
        if _TOTALS.fullmatch(last_label):
            self.warn(first - 1, 0, f"{last_label!r} is scored as a row like any other")

    def _as_it_stands(self, text: pa.ChunkedArray, _: int) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(text) if self._layout.padded else text

    def place(self, row: int) -> str:
        record = next(itertools.islice(self._records(), row, None), None)
        return f"line {record.line}" if record else f"row {row}"

    def _records(self, strict: bool = False) -> Iterator[layout.Record]:
        return layout.records(self.text, self._layout.separator, self._layout.skipped_lines, strict)

    def _decimal(self, numeric: list[int]) -> cells.Decimal:
        if self._job.decimal:
            return cells.Decimal(self._job.decimal, given=True)
        marks = (cells.decimal_mark(x) for table in self._tables(numeric) for x in table.columns)
        # Semicolons are the sign of a country where a point may group thousands.
        usual = None if self._layout.separator == ";" else "."
        return cells.Decimal(next(filter(None, marks), usual))

    def _tables(self, columns: list[int]) -> Iterator[pa.Table]:
        schema = pa.schema(map(self._schema.field, dict.fromkeys(columns)))
        blocks = self._blocks() if self._layout.sample else ()
        return rebatched((self._filled_rows(block, schema.names) for block in blocks), schema)

    def _filled_rows(self, block: pa.RecordBatch, columns: list[str]) -> pa.RecordBatch:
        every = pa.concat_arrays(block.columns)
        if not self._quotes_checked and cells.contains(pa.chunked_array([every]), b"\r\n"):
            self._check_quotes()
        blank = pc.or_(pc.equal(every, ""), pc.utf8_is_space(every)).to_numpy(zero_copy_only=False)
        return block.select(columns).filter(~blank.reshape(len(self.names), -1).all(axis=0))

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        """A row that is longer than a block fails, and the file is read again in larger ones."""
        size = smallest = max(_BLOCK_BYTES, _BYTES_PER_COLUMN * len(self.names))
        delivered = 0
        while True:
            stream, file = self.text.open()
            try:
                with self._reader(stream, size) as reader:
                    read = 0
                    for block in reader:
                        self._done = file.tell() / file.size()
                        if (read := read + len(block)) > delivered:
                            yield block.slice(max(len(block) - (read - delivered), 0))
                            delivered = read
                return
            except (pa.ArrowInvalid, UnicodeError) as error:
                if size == smallest:
                    self._find_fault()
                if size >= layout.MAX_ROW:
                    limit = f"the limit of {layout.MAX_ROW >> 20} MB"
                    raise InputError(f"a row may be over {limit}: {error}") from error
                size *= 8

    def _reader(self, stream: pa.NativeFile, block_size: int) -> pa.csv.CSVStreamingReader:
        separator, encoding = self._layout.separator, codecs.lookup(self.text.encoding).name
        blank = re.compile(rf'[\s"{separator}]*')
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=block_size,
            skip_rows=self._layout.skipped_lines,
            column_names=self._schema.names,
            encoding="utf8" if encoding in ("utf-8", "utf-8-sig") else encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if blank.fullmatch(row.text) else "error",
        )
        typing = pa.csv.ConvertOptions(column_types=self._schema)
        return pa.csv.open_csv(stream, reading, parsing, typing)

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote swallow the lines after it, which would lose rows unseen."""
        for _ in self._records(strict=True):
            pass
        self._quotes_checked = True

    def _find_fault(self) -> None:
        """Say on which line and why Arrow refused the file, unless a row was just too long."""
        for record in self._records():
            layout.require_encoding(record, self.text.encoding)
            if (count := len(record.cells)) != len(self.names):
                if record.last_line > record.line:
                    self._check_quotes()
                top = "the header" if self._job.has_header else "the first row"
                fix = f"a cell with {self._layout.separator!r} in it needs quotes"
                fix = fix if count > len(self.names) else "every column needs a cell, even if empty"
                found = f"line {record.line} has {count} cell{'s' * (count != 1)}"
                raise InputError(f"{found}, but {top} has {len(self.names)}; {fix}")
