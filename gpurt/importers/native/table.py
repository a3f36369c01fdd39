"""The columns that reach one step of a pipeline, while its graph is being built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.inputs import Inputs
from gpurt.ml.columns import ROUND, Action, Column, ColumnOp, check
from gpurt.ml.keys import LookupTable
from gpurt.ops.builder import Builder
from gpurt.ops.ml.encoders import emit_take

_EXACT_INTEGERS = 2**53  # in a float64
_SMALL = np.dtype(np.int16)


@dataclass(frozen=True)
class Raw:
    """One of the caller's columns."""

    feature: int
    fill: str | None = None  # the text that an imputer has put in place of its nulls
    swaps: tuple[tuple[str, str], ...] = ()  # texts that imputers have replaced, and by what
    held: np.dtype | None = None  # the library's type for it, once it is part of an array


@dataclass(frozen=True)
class Computed:
    """One column of a matrix in the graph."""

    value: str
    index: int
    name: str | None = None  # of the caller's column that it was made from
    held: np.dtype | None = None  # the library's type for it, if not that of `value`


@dataclass(frozen=True)
class Table:
    inputs: Inputs
    columns: tuple[Raw | Computed, ...]
    sparse: bool | None = None  # whether the library has a sparse matrix here; None as the caller
    stores_zeros: bool = False  # whether that matrix may have entries that are zero

    @property
    def builder(self) -> Builder:
        return self.inputs.builder

    @property
    def is_sparse(self) -> bool:
        return self.inputs.ask("sparse") if self.sparse is None else self.sparse

    @property
    def held(self) -> list[np.dtype]:
        """The library's type for each column, as far as the types that it can lead to differ."""

        def own(column: Raw | Computed) -> np.dtype:
            if isinstance(column, Computed):
                return self.builder.tensor(column.value).dtype
            self.inputs.typed.add(column.feature)
            if column.feature in self.inputs.ask("single"):
                return dtypes.FLOAT32
            return _SMALL if column.feature in self.inputs.ask("small") else dtypes.FLOAT64

        return [own(column) if column.held is None else column.held for column in self.columns]

    @property
    def dtype(self) -> np.dtype:
        """float32 if numpy would stack the columns as that, and else float64."""
        is_single = np.result_type(bool, *set(self.held)) == dtypes.FLOAT32
        return dtypes.FLOAT32 if is_single else dtypes.FLOAT64

    @property
    def names(self) -> list[str | None]:
        return [self.inputs.name(c.feature) if isinstance(c, Raw) else c.name for c in self.columns]

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, indices: Iterable[int]) -> Table:
        return replace(self, columns=tuple(self.columns[i] for i in indices))

    def beside(self, *others: Table) -> Table:
        return replace(self, columns=tuple(c for table in (self, *others) for c in table.columns))

    def marked(self, **fields: Any) -> Table:
        """With these fields set in each column."""
        return replace(self, columns=tuple(replace(column, **fields) for column in self.columns))

    def of(self, matrix: str) -> Table:
        """The columns of a `[rows, columns]` value, in place of these."""
        width = (self.builder.tensor(matrix).shape or ())[1]
        assert isinstance(width, int)
        return replace(self, columns=tuple(Computed(matrix, i) for i in range(width)))

    def matrix(self, dtype: np.dtype) -> str:
        """The columns as one value of float32 or float64, in which a null is NaN."""
        places = self._places(dtype)
        first = self.builder.tensor(value := places[0][0])
        is_whole = first.dtype == dtype and (first.shape or ())[1] == len(self)
        if is_whole and places == [(value, i) for i in range(len(self))]:
            return value
        return self.compute([Column()] * len(self), dtype).matrix(dtype)

    def compute(
        self, recipes: Sequence[Column], dtype: np.dtype, reading: np.dtype | None = None
    ) -> Table:
        """Each column, read in `reading` or else `dtype`, through a recipe that gives `dtype`."""
        reading, sources, columns = reading or dtype, dict[str, int](), []
        conversion = (ROUND,) if reading == dtypes.FLOAT32 else ((Action.MULTIPLY, 1.0, 0.0),)
        for (value, index), recipe in zip(self._places(reading), recipes, strict=True):
            is_code = recipe.table is not None and recipe.table.keys.dtype.kind == "i"
            is_ready = is_code or self.builder.tensor(value).dtype in (reading, dtypes.FLOAT32)
            source = sources.setdefault(value, len(sources))
            columns.append(Column(source, index, () if is_ready else conversion).feeding(recipe))
        if not columns:
            return self
        matrix = self.builder.emit("Columns", list(sources), dtype, columns=columns)
        return replace(self, columns=tuple(Computed(matrix, *at) for at in enumerate(self.names)))

    def _places(self, dtype: np.dtype) -> list[tuple[str, int]]:
        """Each column's value and its index in that. The caller's own are fed as `dtype`."""
        raw = [column for column in self.columns if isinstance(column, Raw)]
        if text := [self.inputs.name(c.feature) for c in raw if c.fill is not None or c.swaps]:
            raise UnsupportedError(f"the text in {text[0]!r} reaches a step that takes numbers")
        at = {feature: i for i, feature in enumerate(dict.fromkeys(c.feature for c in raw))}
        fed = self.inputs.declare(tuple(at), dtype) if raw else ""
        return [
            (fed, at[c.feature]) if isinstance(c, Raw) else (c.value, c.index) for c in self.columns
        ]

    def apply(self, steps: Sequence[Sequence[ColumnOp]], dtype: np.dtype) -> Table:
        """Each column in `dtype`, and then through its own steps, or all through the only ones."""
        if not any(steps):
            return self.of(self.matrix(dtype)) if self.columns else self
        recipes = [Column(steps=tuple(own)) for own in steps]
        return self.compute(recipes * len(self) if len(steps) == 1 else recipes, dtype)

    def finite(self, dtype: np.dtype, reader: str, allow_nan: bool = False) -> Table:
        """The columns in `dtype`, for a `reader` that refuses infinities, and perhaps NaN."""
        message = f"{reader} takes no {'' if allow_nan else 'NaN, null or '}infinity"
        return self.apply([[check(message, allow_nan=allow_nan)]], dtype)

    def text(self) -> str:
        """The one column, which is the caller's own, as `[rows, 1]` strings."""
        (column,) = self.columns
        if not isinstance(column, Raw):
            raise UnsupportedError("computed numbers reach a step that takes text")
        if column.swaps:
            raise UnsupportedError("only an encoder can follow an imputer that replaces words")
        return self.inputs.declare((column.feature,), dtypes.STRING)

    def keyed(self, categories: Sequence[Any]) -> tuple[Table, LookupTable]:
        """The one column as numbers, and a table from those to their places among `categories`.

        After the categories there is a place for any other value, and last one for a null.
        """
        (column,), count = self.columns, len(categories)
        fill, swaps = (column.fill, column.swaps) if isinstance(column, Raw) else (None, ())
        plain = self if fill is None and not swaps else self.marked(fill=None, swaps=())
        if (count or plain is not self) and all(isinstance(key, str) for key in categories):
            codes = {key: code for code, key in enumerate(categories)}
            null = count + 1 if fill is None else codes.get(fill, count)
            codes |= {old: codes.get(new, count) for old, new in swaps}
            attributes = {"codes": codes, "unknown": count, "null": null}
            encoded = self.builder.emit("Encode", [plain.text()], dtypes.INT32, **attributes)
            coded = replace(self, columns=(Computed(encoded, 0, self.names[0]),))
            return coded, LookupTable(np.arange(count + 2), np.append(np.arange(count + 2), count))
        if odd := [key for key in categories if not _is_exact_number(key)]:
            expected = "categories must be all text, or all numbers that a float64 holds"
            raise UnsupportedError(f"the category {odd[0]!r:.60} is not supported: {expected}")
        places = np.array([*range(count), count + 1 if fill is None else count, count])
        return plain, LookupTable.build(np.array([*categories, np.nan], np.float64), places)

    def lookup(self, categories: Sequence[Any], values: np.ndarray) -> str:
        """The one column as `[rows, 1]` of `values`, one for each of the places in `keyed`."""
        numbers, places = self.keyed(categories)
        if places.keys.dtype.kind == "i":
            return emit_take(self.builder, numbers._places(dtypes.INT32)[0][0], values)
        table = replace(places, values=values[places.values])
        x = numbers.matrix(dtypes.FLOAT64)
        return self.builder.emit("Lookup", [x], values.dtype, table=table)


def _is_exact_number(key: Any) -> bool:
    if isinstance(key, int | np.integer | np.bool_):
        return abs(int(key)) < _EXACT_INTEGERS
    return isinstance(key, float | np.floating)


def flat(builder: Builder, scores: str) -> str:
    """`[rows, outputs, ...]` without its second axis if there is one output."""
    if (builder.tensor(scores).shape or ())[1] != 1:
        return scores
    return builder.emit("Squeeze", [scores, builder.graph.add_constant("axes", np.array([1]))])
