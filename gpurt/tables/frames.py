"""Tables of several libraries behind one face. Only the columns in use are converted."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt.dtypes import FLOAT32, FLOAT64
from gpurt.errors import InputError
from gpurt.tables.matching import Kind, kind_of, kinds_of

_HINTS = {
    "LazyFrame": "call collect() first",
    "Series": "to_dict() makes a record of a row, and to_frame() a table of a column",
    **dict.fromkeys(["ndarray", "Tensor"], "a session's `run` takes other arrays"),
}


class Frame:
    """An Arrow table, and the base of the other kinds."""

    def __init__(self, table: Any, names: list[Hashable]) -> None:
        self.table, self.names = table, names

    def column(self, i: int) -> pa.ChunkedArray:
        return pa.chunked_array(self.table.column(i))

    def kinds(self) -> list[Kind]:
        return kinds_of(self.table.schema)

    def floats(self, places: list[int]) -> np.ndarray | None:
        """These columns as a matrix, if they are of one float type and that is the quicker way."""
        return None

    def like(self, result: pa.RecordBatch) -> Any:
        """`result` in the same kind of table."""
        return result if isinstance(self.table, pa.RecordBatch) else pa.Table.from_batches([result])

    def place(self, row: int) -> str:
        """How a message names a row."""
        return f"row {row}"


class ForeignFrame(Frame):
    def column(self, i: int) -> pa.ChunkedArray:
        try:
            column = self._convert(i)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            problem = "holds neither numbers alone nor strings alone"
            raise InputError(f"column {self.names[i]!r} {problem}: {error}") from error
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])

    def _convert(self, i: int) -> pa.Array | pa.ChunkedArray:
        raise NotImplementedError

    def kinds(self) -> list[Kind]:
        return [self._kind(i) for i in range(len(self.names))]

    def _kind(self, i: int) -> Kind:
        try:
            return kind_of(self.column(i).type)
        except InputError:
            return Kind.OTHER


class _PandasFrame(ForeignFrame):
    def _convert(self, i: int) -> pa.Array | pa.ChunkedArray:
        series = self.table.iloc[:, i]
        if hasattr(series.array, "to_dense"):  # Arrow refuses sparse columns
            series = series.sparse.to_dense()
        return pa.array(series, from_pandas=True)

    def floats(self, places: list[int]) -> np.ndarray | None:
        if set(self.table.dtypes.to_numpy()[places]) not in ({FLOAT32}, {FLOAT64}):
            return None
        is_whole = places == list(range(len(self.names)))
        return (self.table if is_whole else self.table.iloc[:, places]).to_numpy()

    def like(self, result: pa.RecordBatch) -> Any:
        frame = result.to_pandas()
        frame.index = self.table.index
        return frame

    def place(self, row: int) -> str:
        [label] = self._labels(slice(row, row + 1))
        return f"row {row}" if str(label) == str(row) else f"row {row} (index {label!r})"

    def _labels(self, rows: slice) -> list[Any]:
        return self.table.index[rows].tolist()


class _CudfFrame(_PandasFrame):
    floats = Frame.floats  # its `to_numpy` refuses nulls

    def _convert(self, i: int) -> pa.Array:
        return self.table.iloc[:, i].to_arrow()

    def like(self, result: pa.RecordBatch) -> Any:
        frame = sys.modules["cudf"].DataFrame.from_arrow(pa.Table.from_batches([result]))
        frame.index = self.table.index
        return frame

    def _labels(self, rows: slice) -> list[Any]:
        return self.table.index[rows].to_pandas().tolist()


class _PolarsFrame(ForeignFrame):
    def _convert(self, i: int) -> pa.Array:
        series = self.table.to_series(i)
        if series.dtype.is_object():
            raise pa.ArrowTypeError("it holds Python objects")
        return series.to_arrow()

    def kinds(self) -> list[Kind]:
        return kinds_of(self.table.clear().to_arrow().schema)

    def like(self, result: pa.RecordBatch) -> Any:
        return sys.modules["polars"].DataFrame(pa.Table.from_batches([result]))


def open_frame(table: Any) -> Frame:
    """Recognises pandas, Polars and cuDF without importing any."""
    for library, kind in ("pandas", _PandasFrame), ("polars", _PolarsFrame), ("cudf", _CudfFrame):
        if library in sys.modules and isinstance(table, sys.modules[library].DataFrame):
            return kind(table, list(table.columns))
    if not isinstance(table, pa.Table | pa.RecordBatch):
        try:
            table = pa.RecordBatchReader.from_stream(table).read_all()
        except (pa.ArrowException, TypeError) as error:
            found = type(table).__name__
            hint = f"; {_HINTS[found]}" if found in _HINTS else ""
            expected = "expected a data frame, a dict, a list of dicts or a numpy array"
            raise InputError(f"the table is a {found}, {expected}{hint}") from error
    return Frame(table, table.schema.names)
