"""Settle once what a folder's files might each answer differently: features and kept types."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gpurt.errors import InputError
from gpurt.tables.files import kept
from gpurt.tables.files.formats import reading
from gpurt.tables.files.job import Job, choose
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Kind, find, find_all, goes_by_position, kinds_of


def settle(paths: Sequence[Path], inputs: Sequence[Input], job: Job, one_table: bool) -> Job:
    """The job for each of these Parquet files. It reads their schemas, so that it fails early.

    Unless the results make `one_table`, a kept column that no type suits keeps each file's own.
    """
    folder = _Folder(paths, inputs, job)
    with reading(paths[0], inputs, job):
        picks = choose(inputs, folder, job)
    features = {name: [folder.names[i] for i in places] for name, places in picks.items()}
    shuffled = []
    for _, (path, *_) in folder.files:
        with reading(path, inputs, job) as reader:
            find_all(job.keep, reader.names)
            places = find_all([name for names in features.values() for name in names], reader.names)
        shuffled += [path] * (places != sorted(places))
    if shuffled and goes_by_position(inputs, folder, job.columns or None):
        fix = "name them with --columns if that is wrong"
        doubt = f"{shuffled[0]} has them in another order; that of {paths[0]} is used, so {fix}"
        warnings.warn(doubt, stacklevel=1)

    fields = {}
    for name in job.keep:
        try:
            fields[name] = kept.widest(name, folder.fields(name))
        except InputError:
            if one_table:
                raise
    return replace(job, features=features, kept=fields)


class _Folder:
    """The first file's header, in which the others fill in what a column of nulls leaves open."""

    def __init__(self, paths: Sequence[Path], inputs: Sequence[Input], job: Job) -> None:
        self._inputs, self._job, self.files = inputs, job, list[tuple[pa.Schema, list[Path]]]()
        alike: dict[bytes, list[Path]] = {}
        for path in paths:
            with reading(path, inputs, job) as reader:
                schema = pa.schema(map(reader.field, range(len(reader.names))))
                if not self.files:
                    self.names, self._kinds = reader.names, reader.kinds()
            if not (members := alike.setdefault(schema.serialize().to_pybytes(), [])):
                self.files.append((schema, members))
            members.append(path)
        self.fields = functools.cache(self._fields)  # it may read columns, and is asked again

    def kinds(self) -> list[Kind]:
        return list(map(self._kind, self.names, self._kinds))

    def _kind(self, name: str, first: Kind) -> Kind:
        if first is Kind.OTHER or len(self.files) == 1:
            return first
        return kinds_of(pa.schema(list(self.fields(name).values())[:1]))[0]

    def _fields(self, name: str) -> dict[Path, pa.Field]:
        """A column's types, each with a file that has it. A file with no value in it has no say."""
        found = []
        for schema, paths in self.files:
            at = schema.get_field_index(name)
            if (at := at if at >= 0 else find([name], schema.names).get(name)) is not None:
                found.append((schema.field(at), at, paths))
        first, _, (path, *_) = found[0]
        if all(field.equals(first, check_metadata=True) for field, _, _ in found):
            return {path: first}
        filled = {
            witness: field
            for field, at, paths in found
            if (witness := next((each for each in paths if self._has_values(each, at)), None))
        }
        return filled or {path: first}

    def _has_values(self, path: Path, at: int) -> bool:
        with reading(path, self._inputs, self._job) as reader:
            return any(x.null_count < len(x) for (x,), _ in reader.batches([(at, None)]))
