"""The columns that reach one step of a pipeline, while its graph is being built.

The caller's columns become inputs only when a step reads them, and in the type that it asks for.
So a dropped column need not be there, and a booster's matrix is fed with no copy on the device.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.graph import Graph
from gpurt.ml.columns import ColumnOp
from gpurt.ops.builder import Builder
from gpurt.ops.ml.encoders import emit_map, emit_take
from gpurt.symbols import symbol
from gpurt.types import TensorType

_EXACT_INTEGERS = 2**53  # in a float64


@dataclass(frozen=True)
class Form:
    """What a library would notice of the caller's data. The sets hold features' positions."""

    single: frozenset[int] = frozenset()  # float32
    small: frozenset[int] = frozenset()  # booleans, and integers that numpy lets join float32
    categorical: frozenset[int] = frozenset()  # a frame's categorical columns
    array: bool = False  # a matrix of numbers, in which a booster takes categories to be codes
    integers: bool = False  # such a matrix of integers
    sparse: bool = False


class Inputs:
    """The inputs of a graph that is being built, and what has been asked about their form."""

    def __init__(self, names: Sequence[str] | None, width: int, form: Form) -> None:
        self.builder = Builder(Graph([], [], [], {}, {}))
        self.features: dict[str, tuple[int, ...]] = {}  # of each input
        self.by_code: set[int] = set()  # features whose categorical columns give their own codes
        self.spelt: set[int] = set()  # features of text for which an integer stands for its digits
        self.asked: dict[str, Hashable] = {}  # forms that agree on these get the same graph
        self._names, self._width, self._form = names, width, form
        self._declared: dict[tuple[tuple[int, ...], np.dtype], str] = {}
        self._rows = symbol("N")

    def ask(self, field: str) -> Any:
        """One field of the `Form`."""
        return self.asked.setdefault(field, getattr(self._form, field))

    def name(self, feature: int) -> str:
        return f"x{feature}" if self._names is None else self._names[feature]

    def declare(self, features: tuple[int, ...], dtype: np.dtype) -> str:
        """The input that holds these features as a matrix."""
        if (features, dtype) not in self._declared:
            graph = self.builder.graph
            is_alone = len(features) == 1 and (self._width > 1 or dtype == dtypes.STRING)
            name = self.name(features[0]) if is_alone else "X"
            while name in graph.types or not name:
                name += "_"
            graph.inputs.append(name)
            graph.types[name] = TensorType(dtype, (self._rows, len(features)))
            self.features[name], self._declared[features, dtype] = features, name
        return self._declared[features, dtype]


@dataclass(frozen=True)
class Raw:
    """One of the caller's columns."""

    feature: int
    fill: str | None = None  # the text that an imputer has put in place of its nulls


@dataclass(frozen=True)
class Computed:
    """One column of a matrix in the graph."""

    value: str
    index: int


@dataclass(frozen=True)
class Table:
    inputs: Inputs
    columns: tuple[Raw | Computed, ...]
    sparse: bool | None = None  # whether the library has a sparse matrix here; None as the caller

    @property
    def builder(self) -> Builder:
        return self.inputs.builder

    @property
    def is_sparse(self) -> bool:
        return self.inputs.ask("sparse") if self.sparse is None else self.sparse

    @property
    def dtype(self) -> np.dtype:
        """float32 if numpy would stack the columns as that, and else float64."""
        raw = {column.feature for column in self.columns if isinstance(column, Raw)}
        values = {column.value for column in self.columns if isinstance(column, Computed)}
        if any(self.builder.tensor(value).dtype != dtypes.FLOAT32 for value in values):
            return dtypes.FLOAT64
        others = raw and raw - self.inputs.ask("single")
        has_single = values or others != raw
        is_single = has_single and (not others or others <= self.inputs.ask("small"))
        return dtypes.FLOAT32 if is_single else dtypes.FLOAT64

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, indices: Iterable[int]) -> Table:
        return replace(self, columns=tuple(self.columns[i] for i in indices))

    def beside(self, *others: Table) -> Table:
        return replace(self, columns=tuple(c for table in (self, *others) for c in table.columns))

    def of(self, matrix: str) -> Table:
        """The columns of a `[rows, columns]` value, in place of these."""
        width = (self.builder.tensor(matrix).shape or ())[1]
        assert isinstance(width, int)
        return replace(self, columns=tuple(Computed(matrix, i) for i in range(width)))

    def matrix(self, dtype: np.dtype) -> str:
        """The columns as one value of float32 or float64, in which a null is NaN."""
        builder, raw = self.builder, [column for column in self.columns if isinstance(column, Raw)]
        if filled := [self.inputs.name(c.feature) for c in raw if c.fill is not None]:
            raise UnsupportedError(f"the text in {filled[0]!r} reaches a step that takes numbers")
        features = tuple(dict.fromkeys(column.feature for column in raw))
        places: dict[Raw | Computed, int] = {Raw(f): i for i, f in enumerate(features)}
        parts = [self.inputs.declare(features, dtype)] if features else []
        for value in dict.fromkeys(c.value for c in self.columns if isinstance(c, Computed)):
            places |= {c: len(places) + i for i, c in enumerate(self.of(value).columns)}
            parts.append(cast(builder, value, dtype))
        joined = builder.emit("Concat", parts, axis=1) if len(parts) > 1 else parts[0]
        if (order := [places[column] for column in self.columns]) == list(range(len(places))):
            return joined
        indices = builder.graph.add_constant("columns", np.array(order, np.int64))
        return builder.emit("Gather", [joined, indices], axis=1)

    def apply(self, steps: Sequence[Sequence[ColumnOp]], dtype: np.dtype) -> Table:
        """Each column in `dtype`, and then through its own steps."""
        x = self.matrix(dtype)
        return self.of(self.builder.emit("Featurewise", [x], steps=steps) if any(steps) else x)

    def finite(self, dtype: np.dtype, reader: str, allow_nan: bool = False) -> Table:
        """The columns in `dtype`, for a `reader` that refuses infinities, and perhaps NaN."""
        message = f"{reader} takes no {'' if allow_nan else 'NaN, null or '}infinity"
        attributes = {"bound": np.inf, "allow_nan": allow_nan, "message": message}
        return self.of(self.builder.emit("Checked", [self.matrix(dtype)], **attributes))

    def text(self) -> str:
        """The one column, which is the caller's own, as `[rows, 1]` strings."""
        (column,) = self.columns
        if not isinstance(column, Raw):
            raise UnsupportedError("computed numbers reach a step that takes text")
        return self.inputs.declare((column.feature,), dtypes.STRING)

    def lookup(self, categories: Sequence[Any], values: np.ndarray) -> str:
        """The one column as `[rows, 1]` of `values`.

        There is a value for each category, then one for any other, and last one for a null.
        """
        builder, (column,), count = self.builder, self.columns, len(categories)
        fill = column.fill if isinstance(column, Raw) else None
        if (count or fill is not None) and all(isinstance(key, str) for key in categories):
            codes = {key: code for code, key in enumerate(categories)}
            null = count + 1 if fill is None else codes.get(fill, count)
            attributes = {"codes": codes, "unknown": count, "null": null}
            encoded = builder.emit("Encode", [self.text()], dtypes.INT32, **attributes)
            return emit_take(builder, encoded, values)
        if odd := [key for key in categories if not _is_exact_number(key)]:
            expected = "categories must be all text, or all numbers that a float64 holds"
            raise UnsupportedError(f"the category {odd[0]!r:.60} is not supported: {expected}")
        keys = np.array([*categories, np.nan], np.float64)
        return emit_map(builder, self.matrix(dtypes.FLOAT64), keys, values[[*range(count), -1, -2]])


def _is_exact_number(key: Any) -> bool:
    if isinstance(key, int | np.integer | np.bool_):
        return abs(int(key)) < _EXACT_INTEGERS
    return isinstance(key, float | np.floating)


def cast(builder: Builder, x: str, dtype: np.dtype) -> str:
    if builder.tensor(x).dtype == dtype:
        return x
    return builder.emit("Cast", [x], dtype, to=dtypes.to_onnx(dtype))


def flat(builder: Builder, scores: str) -> str:
    """`[rows, outputs, ...]` without its second axis if there is one output."""
    if (builder.tensor(scores).shape or ())[1] != 1:
        return scores
    return builder.emit("Squeeze", [scores, builder.graph.add_constant("axes", np.array([1]))])
