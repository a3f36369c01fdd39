"""The work of `gpurt run`: from files to the output, with a progress bar between."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rich import progress

from gpurt import InputError
from gpurt.cli import terminal
from gpurt.engine import Engine, Request
from gpurt.printing import printable
from gpurt.tables import cluster, files
from gpurt.tables.files import destination, folder, formats, partitions, writers
from gpurt.tables.files.job import Job, choose
from gpurt.tables.files.text import STDIN
from gpurt.tables.matching import find
from gpurt.tables.scorer import Scorer

Batches = Iterable[tuple[pa.Table, float]]  # one file's results, with the share of it that is done


def check_paths(source: Path, output: Path | None) -> None:
    """Refuse at once an output that could not be written, or whose writing would lose data."""
    if source != STDIN:
        source.stat()
    if output is None:
        return
    inner, outer = sorted((source.resolve(), output.resolve()), key=lambda path: -len(path.parts))
    is_read_back = inner == source.resolve() or output.suffix.lower() in ("", *formats.PARQUET)
    if source != STDIN and inner.is_relative_to(outer) and is_read_back:
        raise InputError(f"the output {output} overlaps the input {source}; write it elsewhere")
    if not _is_folder(output):
        return
    if not _is_dataset(source):
        found = "is a folder" if output.is_dir() else "has no known format"
        raise InputError(f"the output {output} {found}; name a .csv, .tsv, .parquet or .npz file")
    destination.require_own(output, source)


def _is_folder(output: Path) -> bool:
    return output.is_dir() or output.suffix.lower() not in writers.SUFFIXES


def _is_dataset(source: Path) -> bool:
    return source != STDIN and source.is_dir()


@dataclass(frozen=True)
class FileRun:
    source: Path
    output: Path | None
    job: Job
    raw_text: bool

    def here(self, engine: Engine) -> None:
        scorer = Scorer(engine)
        paths, job = self._settled(scorer)
        results = (files.score_file(scorer, path, job) for path in paths)
        self._deliver(paths, results, engine.choice.name)

    def on_cluster(self, address: str, request: Request) -> None:
        # The model is checked here on the CPU; the device is a request to the workers.
        if self.source == STDIN or not (self.source.is_file() or self.source.is_dir()):
            raise InputError("workers cannot read a pipe; save it as a file that they can see")
        scorer = Scorer(replace(request, device="cpu").load())
        with cluster.connect(address) as client:
            paths, job = self._settled(scorer)
            if self.source.is_file():  # what the worker says of its choice would not reach the user
                with formats.reading(self.source, scorer.inputs, job) as reader:
                    choose(scorer.inputs, reader, job)
            if not client.nthreads():
                terminal.complain("the scheduler has no workers; waiting for one", "warning")
            results = ([(table, 1.0)] for table in cluster.score_files(client, request, paths, job))
            self._deliver(paths, results, address)

    def _settled(self, scorer: Scorer) -> tuple[list[Path], Job]:
        """The files to score, and what to ask of each."""
        if not _is_dataset(self.source):
            return [self.source], self.job
        paths = formats.parquet_files(self.source)
        one_table = not (self.output and _is_folder(self.output))
        return paths, folder.settle(paths, scorer.inputs, self.job, one_table)

    def _deliver(self, paths: list[Path], results: Iterable[Batches], where: str) -> None:
        with _Bar(paths) as bar:
            each_file = map(bar.follow, paths, results)
            tables = (table for tables in each_file for table in tables)
            if self.output is None:
                _print(writers.alike(tables), self.raw_text, bar)
                return
            with destination.replacing(self.output) as draft:
                if _is_folder(self.output):
                    self._write_folder(zip(paths, each_file, strict=True), draft, self.output)
                else:
                    writers.write_file(draft, tables, self.raw_text)
        if terminal.err.is_terminal:
            seconds = time.monotonic() - bar.started
            scored = f"Scored {bar.rows:,} row{'s' * (bar.rows != 1)} on {where} in {seconds:.1f} s"
            terminal.err.print(printable(f"{scored}, and wrote {self.output}."), soft_wrap=True)

    def _write_folder(
        self, results: Iterable[tuple[Path, Iterator[pa.Table]]], draft: Path, output: Path
    ) -> None:
        columns = None
        for path, tables in results:
            part, first = path.relative_to(self.source), next(tables)
            if columns is None:
                destination.require_own(output, self.source, columns := first.schema.names)
            # Readers take a partition's value from the folder's name, and refuse to meet it twice.
            named = partitions.values_in(part.parent).keys() & self.job.keep
            twice = list(named - find(named, pq.read_schema(path).names).keys()) if named else []
            (draft / part).parent.mkdir(parents=True, exist_ok=True)
            own = (table.drop_columns(twice) for table in itertools.chain([first], tables))
            writers.write_file(draft / part, own, True, part)
        destination.require_own(output, self.source, columns)  # again, since the scoring takes time


def _print(tables: Iterable[pa.Table], raw_text: bool, bar: _Bar) -> None:
    for text in writers.delimited(tables, ",", raw_text):
        if sys.stdout.isatty():  # a cell must not drive the terminal, nor the bar draw over rows
            bar.stop()
            print(*map(printable, text.decode().split("\n")), sep="\n", end="", flush=True)
        else:
            try:
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()
            except OSError as error:
                error.filename = "standard output"
                raise


def _size(path: Path) -> int:
    return 1 if path == STDIN else path.stat().st_size or 1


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
        self.rows, self.started, self._finished_bytes = 0, time.monotonic(), 0
        self._task = self.add_task("FileRun", total=sum(map(_size, paths)), rows=0)

    def follow(self, path: Path, batches: Batches) -> Iterator[pa.Table]:
        size = _size(path)
        for table, done in batches:
            self.rows += len(table)
            self.update(self._task, completed=self._finished_bytes + done * size, rows=self.rows)
            yield table
        self._finished_bytes += size
