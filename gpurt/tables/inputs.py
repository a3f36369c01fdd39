"""Turn Arrow columns into the array that one of a model's inputs takes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpurt import dtypes
from gpurt.devices.threads import spread
from gpurt.errors import InputError
from gpurt.forks import cached_property
from gpurt.importers.model import Features
from gpurt.tables.errors import CellError
from gpurt.types import TensorType, describe

Column = tuple[Hashable, pa.ChunkedArray]  # with its name, for messages
Given = Mapping[str, list[Column]]  # each input's columns, all of one length

EXTENSION, EXTENSION_DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_BLOCK_BYTES = 1 << 19  # of a matrix that is being filled column by column: it stays in cache


@dataclass(frozen=True)
class Input:
    """A model's input, seen as columns."""

    name: str
    type: TensorType
    # For strings that serve only as categories: each one's code.
    categories: Mapping[str, int] | None = None
    # For integers that serve only as categories: a number that is none of them.
    unknown: int | None = None
    features: Features | None = None  # of the whole model, if it is a native one

    @cached_property
    def positions(self) -> Sequence[int]:
        """Which of the `features` it holds; a range if they are the first ones, in order."""
        own = self.features.of_input[self.name] if self.features else ()
        return range(len(own)) if own == tuple(range(len(own))) else own

    @property
    def column_names(self) -> list[Hashable]:
        """The columns that feed it, unless the user chooses others."""
        names = self.features and self.features.names
        return [names[i] for i in self.positions] if names else [self.name]

    @property
    def is_text(self) -> bool:
        return self.type.dtype == dtypes.STRING

    @property
    def width(self) -> int | None:
        """The number of values in a row, if the model fixes it."""
        shape = self.type.shape
        return None if shape is None else TensorType(self.type.dtype, shape[1:]).size

    def __str__(self) -> str:
        return f"input {self.name!r} ({describe(self.type)})"


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_number(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_)


def is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def extension(field: pa.Field) -> tuple[str, bytes]:
    """The name and details of what a column's values stand for, such as months; or blanks.

    Arrow leaves these in the field's metadata unless the process has registered the type.
    """
    if isinstance(type_ := field.type, pa.BaseExtensionType):
        is_python = isinstance(type_, pa.ExtensionType)
        return type_.extension_name, type_.__arrow_ext_serialize__() if is_python else b""
    tags = field.metadata or {}
    return tags.get(EXTENSION, b"").decode(errors="replace"), tags.get(EXTENSION_DETAILS, b"")


def decoded(values: Any) -> Any:
    """An array or chunked array in a plain layout, which every Arrow kernel takes."""
    if values.type == pa.string_view():
        return values.cast(pa.large_string())
    if not pa.types.is_dictionary(values.type):
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(decoded, values.chunks or [pa.array([], values.type)]))
    return decoded(values.dictionary).take(values.indices)


def unnest(target: Input, columns: list[Column]) -> tuple[list[Column], tuple[int, ...]]:
    """The columns with a column of lists flattened, and the shape that a row of them takes."""
    if (features := target.features) and (features.by_code or features.spelt):
        pairs = zip(target.positions, columns, strict=False)
        columns = [(name, _as_trained(features, i, values)) for i, (name, values) in pairs]
    name, values = columns[0]
    found: tuple[int, ...] = (len(columns),)
    if len(columns) == 1 and is_list(values.type):
        found = ()
        while is_list(values.type):
            found += (_list_length(target, name, values, found),)
            values = pc.list_flatten(values)
        columns = [(name, values)]

    if target.type.shape is None:
        return columns, found
    row, count = target.type.shape[1:], math.prod(found)
    if target.width == count:
        return columns, row  # type: ignore[return-value]
    lengths = zip(row, found, strict=False)
    if len(row) == len(found) and all(dim == n for dim, n in lengths if isinstance(dim, int)):
        return columns, found
    if found == (len(columns),):
        raise InputError(f"{target} cannot be made from {count} column{'s' * (count != 1)}")
    raise InputError(f"column {name!r} holds lists of shape {list(found)}, which {target} is not")


def _as_trained(features: Features, feature: int, values: pa.ChunkedArray) -> pa.ChunkedArray:
    type_ = values.type
    is_coded = pa.types.is_dictionary(type_)
    if is_coded and feature in features.by_code:
        chunks = values.unify_dictionaries().chunks
        return pa.chunked_array([chunk.indices for chunk in chunks], type_.index_type)
    held = type_.value_type if is_coded else type_
    if feature in features.spelt and pa.types.is_boolean(held):
        return decoded(values).cast(pa.uint8()).cast(pa.string())
    if feature in features.spelt and pa.types.is_integer(held):
        return decoded(values).cast(pa.string())
    return values


def _list_length(target: Input, name: Hashable, lists: Any, outer: tuple[int, ...]) -> int:
    if not len(lists):
        declared = (target.type.shape or ())[len(outer) + 1 :]
        return declared[0] if declared and isinstance(declared[0], int) else 1
    lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
    if (bad := (lengths != lengths[0]) | (lengths < 0)).any():
        at = int(bad.argmax())
        problem = f"its list has length {lengths[at]}, and the first has {lengths[0]}"
        raise CellError(at // math.prod(outer), name, problem if lengths[at] >= 0 else "it is null")
    return int(lengths[0])


def require_text(target: Input, name: Hashable, values: pa.ChunkedArray) -> None:
    """A column of nothing but nulls passes, whatever type it was given for want of a better."""
    type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not is_text(type_) and not _all_missing(decoded(values)):
        raise InputError(f"column {name!r} holds {type_}, but {target} takes strings")


def _all_missing(values: pa.ChunkedArray) -> bool:
    return not len(values) or pc.all(values.is_null(nan_is_null=True)).as_py()


def host_array(
    target: Input, columns: list[Column], shape: tuple[int, ...], threads: int = 1
) -> np.ndarray:
    """The feed, from what `unnest` returned. `shape` includes the rows."""
    convert = _strings if target.is_text else _numbers
    try:
        arrays = [convert(target, name, decoded(values)) for name, values in columns]
    except CellError as error:
        per_row = math.prod(shape[1:]) // len(columns)
        raise CellError(error.row // per_row, error.column, error.problem) from None

    dtype = dtypes.storage(target.type.dtype)
    with np.errstate(over="ignore"):
        if len(arrays) == 1:
            return arrays[0].astype(dtype, copy=False).reshape(shape)
        return _side_by_side(arrays, dtype, threads).reshape(shape)


def _side_by_side(arrays: list[np.ndarray], dtype: np.dtype, threads: int) -> np.ndarray:
    matrix = np.empty((len(arrays[0]), len(arrays)), dtype)
    step = max(_BLOCK_BYTES // (len(arrays) * dtype.itemsize), 1024)

    def fill(number: int) -> None:
        rows = slice(number * step, (number + 1) * step)
        for i, array in enumerate(arrays):
            matrix[rows, i] = array[rows]

    spread(fill, -(-len(matrix) // step), threads)
    return matrix


def _strings(target: Input, name: Hashable, values: pa.ChunkedArray) -> np.ndarray:
    require_text(target, name, values)
    if values.null_count or not is_text(values.type):
        _refuse_nulls(target, name, values.is_null(nan_is_null=True).to_numpy())
    return values.to_numpy().astype(object, copy=False)


def _numbers(target: Input, name: Hashable, values: pa.ChunkedArray) -> np.ndarray:
    """The column in a dtype of its own, from which the input's holds every value."""
    dtype, type_ = dtypes.storage(target.type.dtype), values.type
    if pa.types.is_decimal(type_):  # by way of text, since Arrow's direct cast rounds twice
        exact = dtype.kind != "f" and type_.scale == 0 and type_.precision < 19
        values = values.cast(pa.string()).cast(pa.int64() if exact else pa.float64())
    elif pa.types.is_boolean(type_):
        values = values.cast(pa.uint8())
    elif not is_number(type_):
        if not _all_missing(values):
            raise InputError(f"column {name!r} holds {type_}, but {target} takes numbers")
        values = pa.chunked_array([pa.nulls(len(values), pa.float32())])
    if dtype.kind in "fc":
        return values.to_numpy()  # a null becomes NaN

    if not values.null_count and pa.types.is_integer(values.type):
        return _whole(target, name, values.to_numpy())
    if values.type == pa.float16():
        values = values.cast(pa.float32())
    missing = values.is_null(nan_is_null=True)
    array = _whole(target, name, pc.if_else(missing, pa.scalar(0, values.type), values).to_numpy())
    if target.unknown is None:
        _refuse_nulls(target, name, missing.to_numpy())
        return array
    return np.where(missing.to_numpy(), dtype.type(target.unknown), array.astype(dtype))


def _whole(target: Input, name: Hashable, array: np.ndarray) -> np.ndarray:
    dtype = dtypes.storage(target.type.dtype)
    if np.can_cast(array.dtype, dtype):
        return array
    low, high = (0, 1) if dtype == dtypes.BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = (array >= low) & (array < high + 1)  # a power of two, which a float holds exactly
    if array.dtype.kind == "f":
        fits &= array == np.trunc(array)
    if not fits.all():
        row = int(fits.argmin())
        raise CellError(row, name, f"{target} cannot hold {array[row]} exactly")
    return array


def _refuse_nulls(target: Input, name: Hashable, missing: np.ndarray) -> None:
    if missing.any():
        problem = f"it is null, and {target} has neither NaN nor an unknown category; fill it in"
        raise CellError(int(missing.argmax()), name, problem)
