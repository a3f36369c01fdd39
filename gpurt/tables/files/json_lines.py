"""Read JSON Lines: an object on each line, whose keys are the columns.

Arrow's reader would settle types in the first block, take text for dates and round long integers.
"""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.errors import CellError
from gpurt.tables.files import cells, job
from gpurt.tables.files.job import Batch, Need
from gpurt.tables.files.text import Text
from gpurt.tables.files.text_reader import TextReader, Typist
from gpurt.tables.matching import Kind

_KINDS = {int: Kind.NUMBER, float: Kind.NUMBER, str: Kind.TEXT, bool: Kind.FLAG, list: Kind.LIST}
_TYPES = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
}
_OBJECT_GROWTH = 8  # Python's objects take some times the room of their text


class JsonLinesFile(TextReader):
    def __init__(self, text: Text, decimal: str | None) -> None:
        """A key may first turn up anywhere, and so may its first float, so this reads it all."""
        self.text, self._rows, met = text, 0, dict[tuple[str, type], None]()
        fullest: dict[str, Any] = {}  # it shows the order of the keys
        for records in self._records():
            fullest = max(fullest, *records, key=len)
            forms = {(tuple(record), tuple(map(type, record.values()))): None for record in records}
            met |= {pair: None for form in forms for pair in zip(*form, strict=True)}
            self._rows += len(records)
        if not self._rows:
            raise InputError("the file is empty")
        types = defaultdict[str, list[type]](list, {name: [] for name in fullest})
        for name, type_ in met:
            types[name] += [type_] * (type_ is not type(None))
        self.names, self._types = list(types), list(types.values())
        self._decimal = cells.Decimal(decimal or ".", given=bool(decimal))

    def kinds(self) -> list[Kind]:
        """What a column's first value is. A stray one is reported later, with its line."""
        return [_KINDS.get(own[0], Kind.OTHER) if own else Kind.EMPTY for own in self._types]

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        first, typists = 0, [self.typist(i, target, lambda: self._decimal) for i, target in needs]
        for records in self._records():
            columns = [self._column(records, first, *x) for x in zip(needs, typists, strict=True)]
            first += len(records)
            yield columns, first / self._rows

    def _column(
        self, records: list[dict[str, Any]], top: int, need: Need, typist: Typist | None
    ) -> pa.ChunkedArray:
        """A column has one type throughout, which is text if no other fits."""
        i, target = need
        name, types = self.names[i], self._types[i]
        values, type_ = [record.get(name) for record in records], _TYPES.get(frozenset(types))
        if target and types == [list]:
            return _converted(name, values, None)
        if type_ and not (target and target.is_text):
            return _converted(name, values, type_)
        text = _converted(name, list(map(_as_text, values)), pa.string())
        return typist(text, top) if typist else text

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._lines(), row, None))[0]}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        return (pair for pair in enumerate(self.text.lines(), 1) if pair[1].strip())

    def _records(self) -> Iterator[list[dict[str, Any]]]:
        waiting, held = [], 0
        for pair in self._lines():
            waiting.append(pair)
            held += _OBJECT_GROWTH * len(pair[1])
            if len(waiting) >= job.BATCH_ROWS or held >= job.BATCH_BYTES:
                yield _parsed(waiting)
                waiting, held = [], 0
        if waiting:
            yield _parsed(waiting)


def _parsed(lines: list[tuple[int, str]]) -> list[dict[str, Any]]:
    """As one array, which is twice as quick; and line by line only to say what is wrong."""
    with suppress(ValueError, RecursionError):
        records = json.loads(f"[{','.join(line for _, line in lines)}]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    return list(itertools.starmap(_record, lines))


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {number} is not JSON: {getattr(error, 'msg', error)}") from error
    if type(record) is not dict:
        raise InputError(f"line {number} is not an object; JSON Lines has one on each line")
    return record


def _as_text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def _converted(name: str, values: list[Any], type_: pa.DataType | None) -> pa.ChunkedArray:
    def attempt(rows: int) -> pa.Array | None:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values[:rows], type_)
        return None

    if (array := attempt(len(values))) is None:
        row = cells.first_refused(attempt, len(values))
        problem = f"{values[row]!r:.60} does not fit in a column of {type_ or 'such lists'}"
        raise CellError(row, name, problem)
    return pa.chunked_array([array])
