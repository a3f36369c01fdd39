"""Score files a batch at a time, so that their size does not matter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from gpurt.tables.errors import CellError
from gpurt.tables.files import kept
from gpurt.tables.files.formats import reading
from gpurt.tables.files.job import Job, Reader, choose
from gpurt.tables.inputs import Given, Input
from gpurt.tables.matching import find_all
from gpurt.tables.outputs import require_distinct
from gpurt.tables.scorer import Scorer

T = TypeVar("T")


def score_file(scorer: Scorer, path: Path, job: Job) -> Iterator[tuple[pa.Table, float]]:
    """Batches of results, at least one, each with the share of the file that is done."""
    with reading(path, scorer.inputs, job) as reader:
        places = zip(job.keep, find_all(job.keep, reader.names), strict=True)
        fields = [(job.kept or {}).get(name) or reader.field(i) for name, i in places]
        for result, columns, done in each_batch(reader, scorer.inputs, job, scorer.score):
            require_distinct([*job.keep, *result.schema.names])
            table = pa.Table.from_batches([result])
            for at, carried in enumerate(map(kept.carry, job.keep, columns, fields)):
                table = table.add_column(at, *carried)
            yield table, done


def each_batch(
    reader: Reader, inputs: Sequence[Input], job: Job, use: Callable[[Given], T]
) -> Iterator[tuple[T, list[pa.ChunkedArray], float]]:
    """What `use` makes of each batch's features, with the kept columns and the progress."""
    spare = find_all(job.keep, reader.names)
    picks = choose(inputs, reader, job)
    needs = [(i, target) for target in inputs for i in picks[target.name]]
    first = 0
    try:
        for columns, done in reader.batches([*needs, *((i, None) for i in spare)]):
            rest = iter(columns)
            given: Given = {
                x.name: [(reader.names[i], next(rest)) for i in picks[x.name]] for x in inputs
            }
            yield use(given), list(rest), done
            first += len(columns[0])
    except CellError as error:
        raise error.at(reader.place(first + error.row)) from error
