"""The work of `gpurt run`: from files to the output, with a progress bar between."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from rich import progress

from gpurt import InferenceSession, InputError, devices
from gpurt.cli import terminal
from gpurt.printing import printable
from gpurt.tables import cluster, files
from gpurt.tables.files import writers
from gpurt.tables.files.job import Job

Batches = Iterable[tuple[pa.Table, float]]  # one file's results, with the share of it that is done


def check_paths(source: Path, output: Path | None) -> None:
    """Refuse at once an output that could not be written, or whose writing would lose data."""
    source.stat()
    if output is None:
        return
    inner, outer = sorted((source.resolve(), output.resolve()), key=lambda path: -len(path.parts))
    is_read_back = inner == source.resolve() or output.suffix.lower() in ("", *files.PARQUET)
    if inner.is_relative_to(outer) and is_read_back:
        raise InputError(f"the output {output} overlaps the input {source}; write it elsewhere")
    if not _is_folder(output):
        return
    if not source.is_dir():
        found = "is a folder" if output.is_dir() else "has no known format"
        raise InputError(f"the output {output} {found}; name a .csv, .tsv, .parquet or .npz file")
    held = [path for path in output.rglob("*") if not path.is_dir()]
    if output.is_file() or any(path.suffix.lower() not in files.PARQUET for path in held):
        raise InputError(f"{output} is more than a folder of Parquet files, so it is not replaced")


def _is_folder(output: Path) -> bool:
    return output.is_dir() or output.suffix.lower() not in writers.SUFFIXES


def _inputs(source: Path) -> list[Path]:
    return files.parquet_files(source) if source.is_dir() else [source]


def score_here(
    session: InferenceSession, source: Path, output: Path | None, job: Job, raw_text: bool
) -> None:
    paths = _inputs(source)
    results = (files.score_file(session._scorer, path, job) for path in paths)
    _deliver(source, paths, results, output, raw_text, session.device)


def score_on_cluster(
    address: str,
    model: Path,
    device: str | None,
    source: Path,
    output: Path | None,
    job: Job,
    raw_text: bool,
) -> None:
    # The model is checked here on the CPU; the device is a request to the workers.
    session, paths = InferenceSession(model, device="cpu"), _inputs(source)
    session._request = devices.requested(device)
    with cluster.connect(address) as client:
        if not client.nthreads():
            terminal.complain("the scheduler has no workers; waiting for one", "warning")
        results = ([(table, 1.0)] for table in cluster.score_files(client, session, paths, job))
        _deliver(source, paths, results, output, raw_text, address)


def _deliver(
    source: Path,
    paths: list[Path],
    results: Iterable[Batches],
    output: Path | None,
    raw_text: bool,
    where: str,
) -> None:
    with _Bar(paths) as bar:
        each_file = map(bar.follow, paths, results)
        tables = (table for tables in each_file for table in tables)
        if output is None:
            _print(writers.alike(tables), raw_text, bar)
            return
        with writers.replacing(output) as draft:
            if not _is_folder(output):
                writers.write_file(draft, tables, raw_text)
            else:
                for path, own in zip(paths, each_file, strict=True):
                    part = draft / path.relative_to(source)
                    part.parent.mkdir(parents=True, exist_ok=True)
                    writers.write_file(part, own, raw_text)
    if terminal.err.is_terminal:
        scored = f"Scored {bar.rows:,} row{'s' * (bar.rows != 1)} on {where} in {bar.seconds:.1f} s"
        terminal.err.print(printable(f"{scored}, and wrote {output}."), soft_wrap=True)


def _print(tables: Iterable[pa.Table], raw_text: bool, bar: _Bar) -> None:
    for text in writers.delimited(tables, ",", raw_text):
        if sys.stdout.isatty():  # a cell must not drive the terminal, nor the bar draw over rows
            bar.stop()
            print(*map(printable, text.decode().split("\n")), sep="\n", end="", flush=True)
        else:
            sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()


class _Bar(progress.Progress):
    """On stderr, if that is a terminal. Each file counts by its size."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[rows]:,} rows"),
            progress.TimeRemainingColumn(),
            console=terminal.err,
            transient=True,
            redirect_stdout=False,
            disable=not terminal.err.is_terminal,
        )
        self.rows, self._started, self._finished_bytes = 0, time.monotonic(), 0
        self._task = self.add_task("Scoring", total=sum(p.stat().st_size for p in paths), rows=0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def follow(self, path: Path, batches: Batches) -> Iterator[pa.Table]:
        size = path.stat().st_size
        for table, done in batches:
            self.rows += len(table)
            self.update(self._task, completed=self._finished_bytes + done * size, rows=self.rows)
            yield table
        self._finished_bytes += size
