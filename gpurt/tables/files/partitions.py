"""Columns that stand in the names of a file's folders, as in `region=south/day=3/part.parquet`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.errors import CellError
from gpurt.tables.files import cells
from gpurt.tables.files.job import Batch, Need, Reader
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind, folded

_NULL = "__HIVE_DEFAULT_PARTITION__"


def values_in(folder: Path) -> dict[str, str | None]:
    pairs = (os.fsencode(part).decode(errors="replace").partition("=") for part in folder.parts)
    return {
        unquote(key): None if x == _NULL else unquote(x) for key, sign, x in pairs if key and sign
    }


class Partitioned(Reader):
    """A file with those columns after its own. They are text, to which the model gives a type."""

    def __init__(self, file: Reader, values: dict[str, str | None]) -> None:
        own = set(map(folded, file.names))
        added = [name for name in values if folded(name) not in own]
        self._file, self.names = file, [*file.names, *added]
        self._values = dict(enumerate(map(values.get, added), len(file.names)))

    def kinds(self) -> list[Kind]:
        return [*self._file.kinds(), *[Kind.OTHER] * len(self._values)]

    def field(self, i: int) -> pa.Field | None:
        return pa.field(self.names[i], pa.string()) if i in self._values else self._file.field(i)

    def place(self, row: int) -> str:
        return self._file.place(row)

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        constants = {at: self._value(i, x) for at, (i, x) in enumerate(needs) if i in self._values}
        inside = [need for need in needs if need[0] not in self._values]
        for own, done in self._file.batches(inside or [(0, None)]):  # if only to count the rows
            columns = own[: len(inside)]
            for at, value in constants.items():
                columns.insert(at, pa.chunked_array([pa.repeat(value, len(own[0]))]))
            yield columns, done

    def _value(self, i: int, target: Input | None) -> pa.Scalar:
        cell = pa.scalar(self._values[i], pa.string())
        if target is None or target.is_text:
            return cell
        try:
            text = pa.chunked_array([[self._values[i] or ""]])
            return cells.numbers(text, self.names[i], target, lambda: cells.Decimal(".", True))[0]
        except CellError as error:
            raise InputError(f"in its folder's name, {error.column!r}: {error.problem}") from error
