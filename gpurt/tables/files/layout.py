"""Find where the table is in delimited text: its separator, and its header below any title."""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpurt.errors import InputError
from gpurt.forks import cached_property
from gpurt.tables.files import cells
from gpurt.tables.files.job import Job
from gpurt.tables.files.text import Text
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind, folded

# Commas come last: they also turn up in numbers and in text, so they lose every tie.
SEPARATORS = "\t;|,"
MAX_CELL, MAX_ROW = 1 << 24, 1 << 27  # characters, and bytes
_LONGEST_NAME = 1000
_SAMPLE = 200  # records that are looked at
_ROW_LABELS = re.compile(r"|unnamed: ?\d+|index|#", re.IGNORECASE)


class Record(NamedTuple):
    line: int  # where it starts, from 1
    last_line: int
    cells: list[str]

    @property
    def span(self) -> int:
        """How many cells it has, without the blank ones at its end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    skipped_lines: int
    sample: list[Record]  # the first rows of data
    padded: bool = False  # with spaces around its separators, going by the header

    @cached_property
    def kinds(self) -> list[Kind]:
        """What most of each column is. A stray cell is reported later, with its line."""
        rows = [row.cells for row in self.sample if len(row.cells) == len(self.names)]
        kinds = zip(self.names, cells.kinds(rows, len(self.names)), strict=True)
        return [Kind.OTHER if _ROW_LABELS.fullmatch(name) else kind for name, kind in kinds]


def records(
    text: Text, separator: str, skipped_lines: int = 0, strict: bool = False
) -> Iterator[Record]:
    """The rows that are not blank. This is slow, but unlike Arrow's reader it counts lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = itertools.islice(text.lines(errors="replace"), skipped_lines, None)
    reader, line = csv.reader(lines, delimiter=separator, strict=strict), skipped_lines + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield Record(line, skipped_lines + reader.line_num, row)
            line = skipped_lines + reader.line_num + 1
    except csv.Error as error:
        problem = "a quoted cell is not closed properly"
        if "limit" in str(error):
            too_long = f"a cell is over the limit of {MAX_CELL:,} characters ({MAX_CELL >> 20} MB)"
            spans_lines = skipped_lines + reader.line_num > line
            problem = f"{problem}, or {too_long}" if spans_lines else too_long
        raise InputError(f"line {line}: {problem}") from error


def require_encoding(record: Record, encoding: str) -> None:
    if any("\ufffd" in cell or "\0" in cell for cell in record.cells):
        fix = "give the file's encoding with --encoding, such as cp1252 or utf-16"
        raise InputError(f"line {record.line} is not {encoding} text; {fix}")


def find_layout(text: Text, inputs: Sequence[Input], job: Job) -> Layout:
    """Read the top of the file with each separator, and take the reading that fits best."""
    readings, failures = [], []
    for separator in SEPARATORS:
        try:
            rows = list(itertools.islice(records(text, separator), _SAMPLE))
        except InputError as error:
            failures.append(error)
        else:
            readings += [_Reading(separator, rows, inputs, job)] if rows else []
    if not readings:
        raise failures[-1] if failures else InputError("the file is empty")
    return max(readings, key=_Reading.fit).layout()


def _count_names(rows: list[Record], expected: list[str]) -> list[int]:
    """How many of the expected names each row has, for the rows that could be the header."""
    wanted = set(map(folded, expected))
    counts = [0] * len(rows)
    for i, row in enumerate(rows if wanted else ()):
        counts[i] = len(wanted.intersection(folded(x) for x in row.cells if len(x) < _LONGEST_NAME))
        if counts[i] == len(wanted) and (i == 0 or len(wanted) > 1):
            return counts  # no later row can do better
    if len(wanted) > 1:
        return counts
    # One name alone could well be a cell's text, so what is above it must look like a title.
    for i, (above, row) in enumerate(itertools.pairwise(rows), 1):
        near_top = i < 4 and (row.line > above.last_line + 1 or expected[:1] == row.cells[:1])
        if not near_top and any(other.span >= row.span for other in rows[:i]):
            counts[i] = 0
    return counts


class _Reading:
    def __init__(
        self, separator: str, rows: list[Record], inputs: Sequence[Input], job: Job
    ) -> None:
        self._separator, self._job = separator, job
        self._positional = len(inputs) == 1 and not job.columns
        named = [each.name for each in inputs if each.width == 1 or not self._positional]
        if features := inputs[0].features:
            self._positional, named = (
                not (features.names or job.columns),
                list(features.names or ()),
            )
        expected = [*job.keep, *(job.columns or named)]
        counts = _count_names(rows, expected) if job.has_header else []
        self._matches = max(counts, default=0)
        if self._matches:
            at = counts.index(self._matches)
        else:  # a title is narrower than the table
            usual = statistics.median_low(row.span for row in rows)
            at = next(i for i, row in enumerate(rows) if row.span >= usual)
        self._top, self._data = rows[at], rows[at + job.has_header :]

    def fit(self) -> tuple[int, bool, bool, float]:
        alike = [len(row.cells) == len(self._top.cells) for row in self._data] or [True]
        return self._matches, not self._lacks_header(), self._top.span > 1, statistics.mean(alike)

    def _lacks_header(self) -> bool:
        if self._matches or not self._positional or not self._job.has_header:
            return False
        filled = [cell.strip() for cell in self._top.cells if not cells.is_missing(cell)]
        numbers = list(filter(cells.is_number, filled))
        counts_up = numbers == list(map(str, range(len(numbers))))  # as pandas names a matrix's
        return 2 * len(numbers) >= len(filled) and not counts_up

    def layout(self) -> Layout:
        top = self._top
        require_encoding(top, self._job.encoding)
        if self._lacks_header():
            fix = "pass --no-header if it is data, or name the features with --columns"
            raise InputError(f"line {top.line} holds numbers where a header is expected; {fix}")
        if not self._job.has_header:
            names = [str(i + 1) for i in range(top.span)] + [""] * (len(top.cells) - top.span)
            return Layout(self._separator, names, top.line - 1, self._data)

        # Separators at the ends of lines, in the header alone or in the data alone, add nothing.
        names = [cell.strip() for cell in top.cells]
        widths = {len(row.cells) for row in self._data}
        if len(widths) == 1 and (width := widths.pop()) >= top.span:
            spills = any(row.span > len(names) for row in self._data)
            names = names if spills else (names + [""] * width)[:width]
        padded = any(cell != cell.strip() for cell in top.cells)
        return Layout(self._separator, names, top.last_line, self._data, padded)
