"""Write results. A file or folder appears whole, or not at all."""

from __future__ import annotations

import itertools
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpurt.errors import InputError
from gpurt.tables.files import PARQUET
from gpurt.tables.files.npz import write_npz
from gpurt.tables.inputs import is_text

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_SEPARATORS, *PARQUET, ".npz")

# What a spreadsheet would run. A number with a sign is just a number.
_FORMULA = r"^([\t\r]|[\s\pZ]*[-+=@＝＋－＠])"
_SIGNED_NUMBER = r"^ *[-+]\d*[.,]?\d+([eE][-+]?\d+)? *$"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to. What is there takes the place of `path` if the block succeeds."""
    target = path.resolve()  # a link stays a link
    # On Windows, what is made in one of `tempfile`'s folders stays its owner's alone when moved.
    folder = target.parent / f".gpurt-{secrets.token_hex(8)}"
    try:
        folder.mkdir()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
    try:
        with suppress(OSError):  # not every file system has modes
            folder.chmod(folder.stat().st_mode & ~0o077)
        draft, old = folder / f"new{path.suffix}", folder / "old"
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        if draft.is_dir() and target.is_dir():  # a folder cannot be renamed over another
            target.rename(old)
        draft.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_file(path: Path, tables: Iterable[pa.Table], raw_text: bool) -> None:
    """In the format that the name's ending stands for. There is at least one table."""
    suffix, tables = path.suffix.lower(), alike(tables)
    first = next(tables)
    tables = itertools.chain([first], tables)
    with path.open("wb") as file:
        if suffix in _SEPARATORS:
            file.writelines(delimited(tables, _SEPARATORS[suffix], raw_text))
        elif suffix == ".npz":
            write_npz(file, first.schema, tables, path.parent)
        else:
            _write_parquet(file, first.schema, tables)


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for table in filter(len, tables):
            writer.write_table(table)


def alike(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The tables with the types of the first. The files of a folder can differ in theirs."""
    schema = None
    for table in tables:
        schema = table.schema if schema is None else schema
        try:
            yield table if table.schema == schema else table.cast(schema)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"the columns change from one file to the next: {error}") from error


def delimited(tables: Iterable[pa.Table], separator: str, raw_text: bool) -> Iterator[bytes]:
    """Each table as UTF-8 text, the first with a header."""
    for i, table in enumerate(tables):
        names = pa.array(table.schema.names)
        columns = [_cells(name, table[name], raw_text) for name in table.schema.names]
        safe = pa.table(columns, (names if raw_text else _neutralised(names)).to_pylist())
        text = pa.BufferOutputStream()
        pa.csv.write_csv(safe, text, pa.csv.WriteOptions(include_header=not i, delimiter=separator))
        yield text.getvalue().to_pybytes()


def _cells(name: str, column: pa.ChunkedArray, raw_text: bool) -> pa.ChunkedArray:
    if column.type == pa.float16():
        return column.cast(pa.float32())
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
