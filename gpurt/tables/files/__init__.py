"""Score files a batch at a time, so that their size does not matter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.errors import CellError
from gpurt.tables.files.delimited import DelimitedFile
from gpurt.tables.files.job import Job, Reader
from gpurt.tables.files.npz import NpzFile
from gpurt.tables.files.parquet import ParquetFile
from gpurt.tables.inputs import decoded
from gpurt.tables.matching import find_all, match
from gpurt.tables.outputs import require_distinct
from gpurt.tables.scorer import Scorer

PARQUET, DELIMITED = (".parquet", ".parq", ".pq"), (".csv", ".tsv", ".tab", ".txt")


def score_file(scorer: Scorer, path: Path, job: Job) -> Iterator[tuple[pa.Table, float]]:
    """Batches of results, at least one, each with the share of the file that is done."""
    try:
        yield from _score(scorer, _open(path, scorer, job), job)
    except (InputError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _open(path: Path, scorer: Scorer, job: Job) -> Reader:
    suffix = path.suffix.lower()
    if path.stat() and not path.is_file():
        raise InputError("it is not a regular file; save it as one first")
    if suffix in PARQUET:
        return ParquetFile(path)
    if suffix == ".npz":
        return NpzFile(path)
    if suffix in DELIMITED:
        return DelimitedFile(path, scorer.inputs, job)
    raise InputError("its name must end in .csv, .tsv, .txt, .parquet or .npz")


def _score(scorer: Scorer, reader: Reader, job: Job) -> Iterator[tuple[pa.Table, float]]:
    kept = find_all(job.keep, reader.names)
    picks = match(scorer.inputs, reader, job.columns or None, spare=kept, option="--columns")
    needs = [(i, target) for target in scorer.inputs for i in picks[target.name]]
    first = 0
    try:
        for columns, done in reader.batches([*needs, *((i, None) for i in kept)]):
            rest = iter(columns)
            given = {n: [(reader.names[i], next(rest)) for i in at] for n, at in picks.items()}
            try:
                result = scorer.score(given)
            except CellError as error:
                raise error.shifted(first) from error
            names = [*job.keep, *result.schema.names]
            require_distinct(names)
            yield pa.table([*map(decoded, rest), *result.columns], names), done
            first += result.num_rows
    except CellError as error:
        raise error.at(reader.place(error.row)) from error


def parquet_files(folder: Path) -> list[Path]:
    """Those in a folder and below it, with part.2 before part.10. Hidden ones are left out."""
    paths = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PARQUET
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"{folder}: the folder holds no Parquet files")
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(20), str(path)))
