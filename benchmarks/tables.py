"""What gpurt's way with records and files adds to the work that nothing could avoid."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import answers, runtimes
from benchmarks.contest import Clock, take_turns
from benchmarks.figures import Figure, Goal, counted, duration
from benchmarks.workloads import Settings
from gpurt.tables import files
from gpurt.tables.files.job import Job

TITLE = "Records and files, on the CPU"

RECORD_MODELS, RECORD_GOAL = ("xgboost", "churn", "fraud"), 3
WIDE_ROWS, WIDTHS, GROWTH_GOAL = 200, (500, 5000), 15


def measure(settings: Settings) -> Iterator[Figure]:
    jobs = [*((name, _record) for name in RECORD_MODELS), ("churn", _wide_file)]
    for name, job in jobs:
        try:
            yield from job(name, settings) if name in settings.names else ()
        except answers.WrongAnswer as difference:
            yield Figure(name, remark=str(difference), wrong=True)


def _columns(feeds: dict[str, np.ndarray]) -> pa.Table:
    return pa.table(
        {
            name if x.shape[1] == 1 else f"{name}{i}": x[:, i]
            for name, x in feeds.items()
            for i in range(x.shape[1])
        }
    )


def _record(name: str, settings: Settings) -> Iterator[Figure]:
    workload = settings.workload(name)
    loaded, feeds = runtimes.session(workload.model, "cpu", settings.threads), workload.feeds(1)
    table = _columns(feeds)
    (record,), want = table.to_pylist(), loaded.predict(table).to_pylist()
    if [loaded.predict(record), loaded.predict(record)] != want * 2:
        raise answers.WrongAnswer("a record's results differ from a table's")
    calls = lambda: loaded.predict(record), runtimes.running(loaded, feeds)
    yield _ratio(f"{name}, one record as a dict", "`run` on one row", calls, settings, RECORD_GOAL)


def _wide_file(name: str, settings: Settings) -> Iterator[Figure]:
    workload = settings.workload(name)
    loaded = runtimes.session(workload.model, "cpu", settings.threads)
    table = _columns(workload.feeds(WIDE_ROWS))
    noise = pa.array(np.random.default_rng(0).normal(size=WIDE_ROWS).round(6))

    def score(path: Path) -> pa.Table:
        return pa.concat_tables(
            part for part, _ in files.score_file(loaded._tables.scorer, path, Job())
        )

    with tempfile.TemporaryDirectory() as folder:
        narrow, wide = paths = [Path(folder, f"{width}.csv") for width in WIDTHS]
        widths = [max(settings.scaled(width), table.num_columns) for width in WIDTHS]
        for path, width in zip(paths, widths, strict=True):
            unread = {f"unread{i}": noise for i in range(width - table.num_columns)}
            pa.csv.write_csv(
                pa.table(dict(zip(table.column_names, table, strict=True)) | unread), path
            )
        if score(wide) != loaded.predict(table):
            raise answers.WrongAnswer("a file's results differ from a table's")

        work = f"{name}, a CSV file of {counted(WIDE_ROWS)} and {counted(widths[1], 'column')}"
        calls = lambda: score(wide), lambda: score(narrow)
        yield _ratio(work, counted(widths[0], "column"), calls, settings, GROWTH_GOAL)
        reading = pa.csv.ReadOptions(use_threads=False)
        calls = lambda: score(wide), lambda: pa.csv.read_csv(wide, reading)
        yield _ratio(work, "pyarrow's `read_csv`", calls, settings)


def _ratio(
    work: str,
    peer: str,
    calls: tuple[Callable[[], object], ...],
    settings: Settings,
    most: float | None = None,
) -> Figure:
    ours, theirs = take_turns(calls, Clock(settings.scale))
    goal = Goal(most, at_most=True) if most else None
    return Figure(work, duration(ours), peer, duration(theirs), ours / theirs, "× the time", goal)
