"""Carry columns from the input to the output, and lose nothing of them on the way."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import types

from gpurt.errors import InputError
from gpurt.tables.inputs import EXTENSION, EXTENSION_DETAILS, decoded, extension, is_number, is_text


def carry(
    name: str, column: pa.ChunkedArray, field: pa.Field | None
) -> tuple[pa.Field, pa.ChunkedArray]:
    """The column as it is written. `field` is what it must become, or what its file declares."""
    column = decoded(column)
    field = _plain(field or pa.field(name, column.type)).with_name(name)
    if column.type == field.type:
        return field, column
    if column.null_count == len(column):
        return field, pa.chunked_array([pa.nulls(len(column), field.type)])
    try:
        return field, column.cast(field.type)
    except pa.ArrowException as error:
        problem = f"column {name!r} holds {column.type}, and other files make it {field.type}"
        raise InputError(f"{problem}, which would change a value: {error}") from error


def widest(name: str, fields: Mapping[Path, pa.Field]) -> pa.Field:
    """One type for a column that has these in different files."""
    (origin, wide), *others = ((path, _plain(field)) for path, field in fields.items())
    for path, field in others:
        alike = extension(field) == extension(wide)
        if not alike or (type_ := _wider(wide.type, field.type)) is None:
            theirs = f"{_describe(wide)} in {origin}"
            problem = f"column {name!r} holds {_describe(field)}, but {theirs}"
            raise InputError(f"{path}: {problem}, and no type holds both without loss")
        origin, wide = path if wide.type != type_ == field.type else origin, wide.with_type(type_)
    return wide


def _plain(field: pa.Field) -> pa.Field:
    """Without its encoding and its constraints, but still with the meaning of its values."""
    type_ = field.type.value_type if types.is_dictionary(field.type) else field.type
    type_ = pa.large_string() if type_ == pa.string_view() else type_
    metadata = field.metadata or {}
    tags = {key: x for key, x in metadata.items() if key in (EXTENSION, EXTENSION_DETAILS)}
    return pa.field(field.name, type_, True, tags or None)


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Arrow's safe cast to it either keeps a value of either type or refuses."""
    for own, other in (a, b), (b, a):
        is_time = types.is_timestamp(other) or types.is_date(other)
        if is_text(own) and (is_number(other) or types.is_boolean(other) or is_time):
            return own
        if is_number(own) and types.is_boolean(other):
            return own
        if types.is_timestamp(own) and not own.tz and types.is_date(other):
            return own
        if types.is_decimal(own) and types.is_floating(other):
            return None  # Arrow would round
        if types.is_decimal(own) and types.is_integer(other):
            return _wider(own, pa.decimal128(20))
    if types.is_timestamp(a) and types.is_timestamp(b) and a.tz and b.tz:
        b = pa.timestamp(b.unit, a.tz)  # the moments stay the same
    try:
        schemas = [pa.schema({"": type_}) for type_ in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _describe(field: pa.Field) -> str:
    name, details = extension(field)
    return f"{name} {details.decode(errors='replace')}".strip() if name else str(field.type)


def spelt_out(table: pa.Table) -> pa.Table:
    """For the formats that would keep only the number behind a period, or the bytes of a UUID."""
    for i, field in enumerate(table.schema):
        name, details = extension(field)
        if name:
            column = table.column(i).cast(getattr(field.type, "storage_type", field.type))
            table = table.set_column(i, field.name, _spelling(field, name, details, column))
    return table


def _spelling(field: pa.Field, name: str, details: bytes, stored: pa.ChunkedArray) -> pa.Array:
    if is_text(stored.type) or name == "arrow.bool8":
        return stored
    if name == "arrow.uuid":
        return pa.array([x and str(uuid.UUID(bytes=x)) for x in stored.to_pylist()], pa.string())
    problem = f"column {field.name!r} holds {name}, which only Parquet can; write .parquet with -o"
    if name != "pandas.period":
        raise InputError(problem)
    try:
        import pandas as pd  # only it knows its calendars

        ordinals = stored.fill_null(0).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(details)["freq"])
    except (ImportError, AttributeError, ValueError, KeyError) as error:
        raise InputError(f"{problem}, or install pandas to have it spelt out ({error})") from error
    missing = stored.is_null().to_numpy()
    return pa.array(periods.astype(str).to_numpy(object), pa.string(), mask=missing)
