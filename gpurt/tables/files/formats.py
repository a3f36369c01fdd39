"""Open a file by the ending of its name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.files import partitions, text
from gpurt.tables.files.delimited import DelimitedFile
from gpurt.tables.files.job import Job, Reader
from gpurt.tables.files.json_lines import JsonLinesFile
from gpurt.tables.files.npz import NpzFile
from gpurt.tables.files.parquet import ParquetFile
from gpurt.tables.inputs import Input

PARQUET, DELIMITED = (".parquet", ".parq", ".pq"), (".csv", ".tsv", ".tab", ".txt")
JSON_LINES = (".jsonl", ".ndjson", ".json")


@contextmanager
def reading(path: Path, inputs: Sequence[Input], job: Job) -> Iterator[Reader]:
    """Whatever goes wrong in the block is put down to this file."""
    try:
        with ExitStack() as stack:
            reader = _open(path, inputs, job, stack)
            values = {} if path == text.STDIN else partitions.values_in(path.absolute().parent)
            yield partitions.Partitioned(reader, values) if values else reader
    except (InputError, pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{text.display_name(path)}: {cause}") from error


def _open(path: Path, inputs: Sequence[Input], job: Job, stack: ExitStack) -> Reader:
    suffix = ".csv" if path == text.STDIN else path.stat() and path.suffix.lower()
    inner = Path(path.stem).suffix.lower() if suffix in text.CODECS else suffix
    if inner in DELIMITED or inner in JSON_LINES:
        content = stack.enter_context(text.open_text(path, job.encoding))
        if inner in DELIMITED:
            return DelimitedFile(content, inputs, job)
        return JsonLinesFile(content, job.decimal)
    if not path.is_file():
        raise InputError("it is not a regular file; save it as one, or pipe CSV to the input -")
    if suffix in PARQUET:
        return ParquetFile(path)
    if suffix == ".npz":
        return NpzFile(path)
    problem = "its name must end in .csv, .tsv, .txt, .jsonl, .parquet or .npz"
    raise InputError(f"{problem}; the first four may be followed by {', '.join(text.CODECS)}")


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
