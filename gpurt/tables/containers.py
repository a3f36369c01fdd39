"""Python's and numpy's own containers as tables: dicts of columns, lists of dicts, and arrays."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt import dtypes
from gpurt.errors import InputError
from gpurt.tables.frames import ForeignFrame
from gpurt.tables.inputs import Input
from gpurt.tables.matching import Columns, find, wanted_names
from gpurt.tables.outputs import nest, unnested


class ColumnDict(ForeignFrame):
    def __init__(self, columns: Mapping[Any, Any]) -> None:
        super().__init__(list(columns.values()), list(columns))
        for name, column in columns.items():
            if len(column) != len(self.table[0]):
                first = f"{self.names[0]!r} has {len(self.table[0])}"
                raise InputError(f"column {name!r} has {len(column)} rows, but {first}")

    def _convert(self, i: int) -> pa.Array:
        return as_column(self.table[i])

    def like(self, result: pa.RecordBatch) -> dict[str, np.ndarray]:
        arrays = {name: unnested(result[name]) for name in result.schema.names}
        return {name: x.to_numpy(False, True).reshape(shape) for name, (x, shape) in arrays.items()}


class RecordList(ForeignFrame):
    """A record that lacks one of the others' keys has a null there."""

    def __init__(self, records: Sequence[Any]) -> None:
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                found = f"row {row} is a {type(record).__name__}"
                raise InputError(f"{found}, expected a dict; numpy.array makes a matrix")
        keys = itertools.chain(max(records, key=len), *records)  # the fullest shows their order
        super().__init__(records, list(dict.fromkeys(keys)))

    def _convert(self, i: int) -> pa.Array:
        return as_column([record.get(self.names[i]) for record in self.table])

    def like(self, result: pa.RecordBatch) -> list[dict[str, Any]]:
        return result.to_pylist()


def as_column(values: Any, nan_is_null: bool = True) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, list | tuple) and any(isinstance(x, np.ndarray) for x in values[:1]):
        values = [x.tolist() if isinstance(x, np.ndarray) else x for x in values]
    if not isinstance(values, np.ndarray):
        return pa.array(values, from_pandas=nan_is_null)
    flat = dtypes.widen(values.astype(values.dtype.newbyteorder("="), copy=False)).reshape(-1)
    type_ = pa.string() if flat.dtype.kind == "S" else None
    column = pa.array(flat, type_, from_pandas=nan_is_null)
    return column if values.shape[1:] in ((), (1,)) else nest(column, values.shape[1:])


def split_array(
    array: np.ndarray, inputs: Sequence[Input], columns: Columns
) -> tuple[Any, Columns]:
    """An array as a dict of columns, and the choice of them. Without fields, they are numbered."""
    if array.dtype.names and array.ndim == 1:
        return {name: array[name] for name in array.dtype.names}, columns
    array = array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)
    shape, features = list(array.shape), inputs[0].features
    width = features.width if features else sum(each.width or 1 for each in inputs)
    if not array.ndim or not all(shape[1:]) or (array.ndim == 1 and width > 1):
        raise InputError(f"the array has shape {shape}, expected [rows, {width}]")
    if len(inputs) == 1 and columns is None and not features:
        return {inputs[0].name: array}, [inputs[0].name]
    if columns is None and shape[1:] != [width]:
        raise InputError(f"the array has shape {shape}, but the inputs take {width} columns")
    by_number = dict(enumerate(array.swapaxes(0, 1) if array.ndim > 1 else [array]))
    return by_number, range(width) if columns is None else columns


def has_scalars(values: Mapping[Hashable, Any]) -> bool:
    return not all(map(_is_sequence, values.values()))


def is_record(values: Mapping[Hashable, Any], inputs: Sequence[Input], columns: Columns) -> bool:
    """Whether a dict holds one row, and not columns. `{"x": [1, 2]}` is one if `x` is `[N, 2]`."""
    if has_scalars(values):
        return True
    if inputs[0].features:
        return False
    items, chosen = list(values.values()), wanted_names(inputs, columns, "columns=")
    is_lone = len(inputs) == 1 and columns is None
    if is_lone and len(items) == inputs[0].width:  # a key for each feature
        return False
    for each in inputs:
        own, *more = chosen[each.name]
        at = find([own], list(values)).get(own, 0 if is_lone and len(items) == 1 else None)
        takes_list = not more and each.width != 1
        if at is not None and takes_list and _depth(items[at]) + 1 == each.type.rank:
            return True
    return False


def _is_sequence(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0:
        return False
    return isinstance(value, Sized) and hasattr(value, "__getitem__")


def _depth(value: Any) -> int:
    """How many sequences lie within one another. No rows at all are taken for a column's."""
    if not _is_sequence(value):
        return 0
    return 1 + _depth(next(iter(value))) if len(value) else -1
