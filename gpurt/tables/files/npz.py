"""Read and write numpy's .npz without holding an array whole. Each array is a column."""

from __future__ import annotations

import math
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from gpurt.errors import InputError
from gpurt.tables.containers import as_column
from gpurt.tables.files.job import Batch, Need, Reader, batch_rows
from gpurt.tables.inputs import is_text
from gpurt.tables.matching import Kind
from gpurt.tables.outputs import unnested

_KINDS = dict.fromkeys("iuf", Kind.NUMBER) | dict.fromkeys("SUO", Kind.TEXT) | {"b": Kind.FLAG}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"it is not a valid .npz file: {error}") from error


class _Array:
    """One array of the archive, read from its first row to its last."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name, self._file = name, archive.open(f"{name}.npy")
        first = npy.read_magic(self._file) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = header(self._file)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._rest: np.ndarray | None = None

    @property
    def kind(self) -> Kind:
        if not self.shape or self.dtype.kind not in _KINDS:
            return Kind.OTHER
        return _KINDS[self.dtype.kind] if self.shape[1:] in ((), (1,)) else Kind.LIST

    def require_rows(self) -> None:
        if self.dtype.hasobject:
            problem = "holds pickled objects, which are never loaded; save it after astype(str)"
        elif not self.shape or not self.row_bytes or self.dtype.kind not in "iufSUbMm":
            problem = f"is {self.dtype}{list(self.shape)}, which makes no column"
        else:
            return
        raise InputError(f"array {self.name!r} {problem}")

    def take(self, rows: int) -> pa.ChunkedArray:
        if self._by_column:  # no row lies in one piece, so this layout is read whole
            if self._rest is None:
                self._rest = self._read(self.shape[::-1]).T
            block, self._rest = self._rest[:rows], self._rest[rows:]
        else:
            block = self._read((rows, *self.shape[1:]))
        return pa.chunked_array([as_column(block, nan_is_null=False)])

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        content = self._file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(content, self.dtype).reshape(shape)


class NpzFile(Reader):
    def __init__(self, path: Path) -> None:
        with _reading():
            archive = zipfile.ZipFile(path)
            self.names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            self._arrays = [_Array(archive, name) for name in self.names]

    def kinds(self) -> list[Kind]:
        return [array.kind for array in self._arrays]

    def batches(self, needs: Sequence[Need]) -> Iterator[Batch]:
        arrays = {i: self._arrays[i] for i, _ in needs}
        leader = self._arrays[needs[0][0]]
        for array in arrays.values():
            array.require_rows()
            if array.shape[0] != leader.shape[0]:
                other = f"{leader.name!r} has {leader.shape[0]}"
                raise InputError(f"array {array.name!r} has {array.shape[0]} rows, but {other}")
        total, step = leader.shape[0], batch_rows(sum(a.row_bytes for a in arrays.values()))
        for first in range(0, max(total, 1), step):
            with _reading():
                columns = {i: array.take(min(step, total - first)) for i, array in arrays.items()}
            yield [columns[i] for i, _ in needs], min((first + step) / max(total, 1), 1.0)


def write_npz(
    file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table], spool: Path | None
) -> None:
    """An array's header gives its length, so the rows wait in the folder `spool` until the end."""
    with tempfile.TemporaryFile(dir=spool) as waiting, zipfile.ZipFile(file, "w") as archive:
        with pa.ipc.new_file(waiting, schema) as writer:
            for table in tables:
                writer.write_table(table)
        for i, name in enumerate(schema.names):
            rows, row, dtype = 0, (), None
            for block in _blocks(waiting, i, schema):
                rows, row = rows + len(block), block.shape[1:]
                dtype = block.dtype if dtype is None else np.result_type(dtype, block.dtype)
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (rows, *row)}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for block in _blocks(waiting, i, schema):
                    member.write(_exactly(name, block, np.dtype(dtype)).tobytes())


def _blocks(waiting: IO[bytes], i: int, schema: pa.Schema) -> Iterator[np.ndarray]:
    options = pa.ipc.IpcReadOptions(included_fields=[i], use_threads=False)
    reader, field = pa.ipc.open_file(waiting, options=options), schema.field(i)
    if not reader.num_record_batches:
        yield _to_numpy(field.name, pa.array([], field.type))
    for batch in range(reader.num_record_batches):
        yield _to_numpy(field.name, reader.get_batch(batch).column(0))


def _to_numpy(name: str, column: pa.Array) -> np.ndarray:
    column, shape = unnested(column)
    if is_text(column.type):
        return column.fill_null("").to_numpy(zero_copy_only=False).astype(str).reshape(shape)
    if pa.types.is_integer(column.type) and column.null_count:
        _exactly(name, column.drop_null().to_numpy(), np.dtype(np.float64))
    array = column.cast(pa.float64()) if pa.types.is_null(column.type) else column
    if (array := array.to_numpy(zero_copy_only=False)).dtype.hasobject:
        raise InputError(f"column {name!r} holds {column.type}, which .npz cannot; write Parquet")
    return array.reshape(shape)


@np.errstate(invalid="ignore")
def _exactly(name: str, block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """numpy has no null integer, so one null anywhere makes floats of them all."""
    wide = block.astype(dtype, copy=False)
    if block.dtype.kind in "iu" and dtype.kind == "f":
        changed = (wide.astype(block.dtype) != block) | (wide >= np.iinfo(block.dtype).max + 1)
        if (rounded := block[changed]).size:
            problem = f"has nulls, so .npz would hold it as floats, which round {rounded[0]}"
            raise InputError(f"column {name!r} {problem}; write .parquet or .csv")
    return wide
