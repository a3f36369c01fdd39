"""Write results in each format."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpurt.errors import InputError
from gpurt.tables.files.destination import MARK
from gpurt.tables.files.formats import PARQUET
from gpurt.tables.files.kept import spelt_out
from gpurt.tables.files.npz import write_npz
from gpurt.tables.inputs import is_text

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_SEPARATORS, *PARQUET, ".npz")

# What a spreadsheet would run. A number with a sign is just a number.
_FORMULA = r"^([\t\r]|[\s\pZ]*[-+=@＝＋－＠])"
_SIGNED_NUMBER = r"^ *[-+]\d*[.,]?\d+([eE][-+]?\d+)? *$"


def write_file(
    path: Path, tables: Iterable[pa.Table], raw_text: bool, part: Path | None = None
) -> None:
    """In the format that the name's ending stands for. There is at least one table.

    `part` is the file's path within an output folder.
    """
    suffix, tables = path.suffix.lower(), alike(tables)
    tables = map(spelt_out, tables) if suffix == ".npz" else tables
    first = next(tables)
    tables = itertools.chain([first], tables)
    with path.open("wb") as file:
        if suffix in _SEPARATORS:
            file.writelines(delimited(tables, _SEPARATORS[suffix], raw_text))
        elif suffix == ".npz":
            write_npz(file, first.schema, tables, path.parent if path.is_file() else None)
        else:
            with pq.ParquetWriter(file, first.schema) as writer:
                for table in filter(len, tables):
                    writer.write_table(table)
                if part:
                    writer.add_key_value_metadata({MARK: part.as_posix().encode(errors="replace")})


def alike(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A model whose inputs are of no fixed width can give other columns for each file."""
    schema = None
    for table in tables:
        schema = table.schema if schema is None else schema
        for ours, first in itertools.zip_longest(table.schema, schema):
            if ours != first:
                now, was = (f"{x.name!r} of {x.type}" if x else "none" for x in (ours, first))
                raise InputError(f"the results change from one file to the next: {was}, then {now}")
        yield table


def delimited(tables: Iterable[pa.Table], separator: str, raw_text: bool) -> Iterator[bytes]:
    """Each table as UTF-8 text, the first with a header."""
    for i, table in enumerate(map(spelt_out, tables)):
        names = pa.array(table.schema.names)
        columns = [_cells(name, table[name], raw_text) for name in table.schema.names]
        safe = pa.table(columns, (names if raw_text else _neutralised(names)).to_pylist())
        text = pa.BufferOutputStream()
        pa.csv.write_csv(safe, text, pa.csv.WriteOptions(include_header=not i, delimiter=separator))
        yield text.getvalue().to_pybytes()


def _cells(name: str, column: pa.ChunkedArray, raw_text: bool) -> pa.ChunkedArray:
    if column.type == pa.float16():
        return column.cast(pa.float32())
    if pa.types.is_duration(column.type):  # a bare number would not say of what
        counts = column.cast(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(counts, column.type.unit, "")
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    try:
        text = column if is_text(column.type) else column.cast(pa.string())
    except pa.ArrowException as error:
        problem = f"column {name!r} holds {column.type}, which text cannot"
        raise InputError(f"{problem}; write .parquet or .npz with -o") from error
    return text if raw_text else _neutralised(text)


def _neutralised(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe in front of each formula, which makes a spreadsheet show it as text."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
