"""Read CSV and its kin. Arrow parses every cell as text, and the model then gives it a type."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpurt.errors import InputError
from gpurt.tables.errors import CellError
from gpurt.tables.files import cells, layout
from gpurt.tables.files.job import BATCH_BYTES, BATCH_ROWS, Batch, Job, Need
from gpurt.tables.files.spelling import Speller
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind

_BLOCK_BYTES = 1 << 18
_ROW_LABELS = re.compile(r"|unnamed: ?\d+|index|#", re.IGNORECASE)
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|average)\W*", re.IGNORECASE)


class DelimitedFile:
    def __init__(self, path: Path, inputs: Sequence[Input], job: Job) -> None:
        self._path, self._job, self._quotes_checked = path, job, False
        try:
            self._layout = layout.find_layout(path, inputs, job)
        except LookupError as error:
            raise InputError(
                f"--encoding is {job.encoding!r}, which is no text encoding"
            ) from error
        except UnicodeError as error:
            raise InputError(f"it is not {job.encoding} text: {error}") from error
        self.names = self._layout.names

    def kinds(self) -> list[Kind]:
        rows = [row.cells for row in self._layout.sample if len(row.cells) == len(self.names)]
        return [_kind(name, [row[i] for row in rows]) for i, name in enumerate(self.names)]

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        numeric = [i for i, target in needs if target and not target.is_text]
        decimal = functools.cache(lambda: self._decimal(numeric))
        readers = [self._column_reader(self.names[i], target, decimal) for i, target in needs]
        first, last_label = 0, ""
        for table, done in self._tables():
            try:
                pairs = zip(readers, needs, strict=True)
                columns = [read(table.column(i), first) for read, (i, _) in pairs]
            except CellError as error:
                raise error.shifted(first) from error
            yield columns, done
            first += len(table)
            last_label = table.column(0)[-1].as_py() if len(table) else last_label
        if _TOTALS.fullmatch(last_label):
            self._warn(
                first - 1, self.names[0], f"{last_label!r} is scored as a row like any other"
            )

    def _column_reader(
        self, name: str, target: Input | None, decimal: Callable[[], cells.Decimal]
    ) -> Callable[[pa.ChunkedArray, int], pa.ChunkedArray]:
        """A function of a batch's cells, and of the number of rows above them."""
        if target and not target.is_text:
            return lambda text, _: cells.numbers(text, name, target, decimal)
        if target and target.categories:
            spell = Speller(target.categories)
            return lambda text, top: spell(text, lambda row, odd: self._warn(top + row, name, odd))
        return lambda text, _: pc.utf8_trim_whitespace(text) if self._layout.padded else text

    def _warn(self, row: int, column: str, oddity: str) -> None:
        located = CellError(row, column, oddity).at(self.place(row))
        warnings.warn(f"{self._path}: {located}", stacklevel=1)

    def place(self, row: int) -> str:
        record = next(itertools.islice(self._records(), row, None), None)
        return f"line {record.line}" if record else f"row {row}"

    def _records(self, strict: bool = False) -> Iterator[layout.Record]:
        shape = self._layout.separator, self._layout.skipped_lines
        return layout.records(self._path, self._job.encoding, *shape, strict)

    def _decimal(self, numeric: list[int]) -> cells.Decimal:
        if self._job.decimal:
            return cells.Decimal(self._job.decimal, given=True)
        for table, _ in self._tables():
            for i in numeric:
                if mark := cells.decimal_mark(table.column(i)):
                    return cells.Decimal(mark)
        # Semicolons are the sign of a country where a point may group thousands.
        return cells.Decimal(None if self._layout.separator == ";" else ".")

    def _tables(self) -> Iterator[tuple[pa.Table, float]]:
        """At least one table of text, each with a guess at the share of the file that is read."""
        schema = pa.schema((str(i), pa.string()) for i in range(len(self.names)))
        size, read, waiting = self._path.stat().st_size, 0, list[pa.RecordBatch]()
        for block in self._blocks(schema) if self._layout.sample else ():
            waiting.append(_without_blank_rows(block))
            # A cell's separator is one byte, where its offset is four.
            read += block.nbytes - 3 * block.num_rows * block.num_columns
            rows, held = sum(map(len, waiting)), sum(each.nbytes for each in waiting)
            if rows >= BATCH_ROWS or held >= BATCH_BYTES:
                yield pa.Table.from_batches(waiting), min(read / size, 1.0)
                waiting = []
        yield pa.Table.from_batches(waiting, schema), 1.0

    def _blocks(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Arrow reads dozens of blocks ahead, so they are small, unless a row needs more."""
        size, delivered = _BLOCK_BYTES, 0
        while True:
            try:
                with self._open(schema, size) as reader:
                    read = 0
                    for block in reader:
                        if not self._quotes_checked and any(map(_has_line_break, block.columns)):
                            self._check_quotes()
                        if (read := read + len(block)) > delivered:
                            yield block.slice(max(len(block) - (read - delivered), 0))
                            delivered = read
                return
            except (pa.ArrowInvalid, UnicodeError):
                if size == _BLOCK_BYTES:
                    self._find_fault()
                if size > 4 * layout.MAX_RECORD:
                    raise
                size *= 8

    def _open(self, schema: pa.Schema, block_size: int) -> pa.csv.CSVStreamingReader:
        separator, encoding = self._layout.separator, codecs.lookup(self._job.encoding).name
        blank = re.compile(rf'[\s"{separator}]*')
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=block_size,
            skip_rows=self._layout.skipped_lines,
            column_names=schema.names,
            encoding="utf8" if encoding in ("utf-8", "utf-8-sig") else encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if blank.fullmatch(row.text) else "error",
        )
        typing = pa.csv.ConvertOptions(column_types=schema)
        return pa.csv.open_csv(pa.OSFile(str(self._path)), reading, parsing, typing)

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote swallow the lines after it, which would lose rows unseen."""
        for _ in self._records(strict=True):
            pass
        self._quotes_checked = True

    def _find_fault(self) -> None:
        """Say on which line and why Arrow refused the file, unless a row was just too long."""
        for record in self._records():
            layout.require_encoding(record, self._job.encoding)
            if (count := len(record.cells)) != len(self.names):
                if record.last_line > record.line:
                    self._check_quotes()
                top = "the header" if self._job.has_header else "the first row"
                fix = f"a cell with {self._layout.separator!r} in it needs quotes"
                fix = fix if count > len(self.names) else "every column needs a cell, even if empty"
                found = f"line {record.line} has {count} cell{'s' * (count != 1)}"
                raise InputError(f"{found}, but {top} has {len(self.names)}; {fix}")


def _kind(name: str, sample: list[str]) -> Kind:
    """What most of a column is. A stray cell is reported later, with its line."""
    filled = [cell for cell in sample if not cells.is_missing(cell)]
    if _ROW_LABELS.fullmatch(name):
        return Kind.OTHER
    if not filled:
        return Kind.EMPTY
    if all(map(cells.is_flag, filled)):
        return Kind.FLAG
    return Kind.NUMBER if 2 * sum(map(cells.is_number, filled)) >= len(filled) else Kind.TEXT


def _has_line_break(column: pa.Array) -> bool:
    return cells.contains(pa.chunked_array([column]), b"\r\n")


def _without_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    blank = pa.scalar(True)
    for column in block.columns:
        blank = pc.and_(blank, pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))
        if not blank.true_count:
            return block
    return block.filter(pc.invert(blank))
