"""The matrix that CatBoost's trees read: numbers, then codes of one-hot features, then counters."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError
from gpurt.importers.catboost import ctrs
from gpurt.importers.catboost.cbm import CatFeature, Cbm, FloatFeature, Projection
from gpurt.importers.native.table import Raw, Table
from gpurt.ml.counters import Combination, Counters, Kind, Term
from gpurt.ml.trees import Mode, check_range

_MAX_DROPPED = 1 << 20  # features that `drop_unused_features` may have taken out of a file


class Splits(NamedTuple):
    """All that a tree may ask of the matrix, in the order in which CatBoost numbers them."""

    column: np.ndarray
    mode: np.ndarray
    threshold: np.ndarray
    true_of_nan: np.ndarray


@dataclass(frozen=True, eq=False)
class Features:
    width: int
    names: list[str] | None
    numbers: list[int]  # the positions of the float features that are read
    categories: list[int]  # and of the categorical ones
    counters: Counters | None
    splits: Splits

    @classmethod
    def of(cls, model: Cbm) -> Features:
        width, names = _header([*model.floats, *model.cats])
        # A matrix of numbers alone is read whole, so that it can be fed as it is.
        is_whole = len(model.floats) == width
        floats = [feature for feature in model.floats if is_whole or len(feature.borders)]
        columns = _Columns(floats, model.cats)
        combinations = [
            Combination.coding(columns.hash(one_hot.feature), one_hot.hashes)
            for one_hot in model.one_hots
        ]
        ctrs.check(model.ctrs, model.counts)
        for projection, alike in itertools.groupby(model.ctrs, lambda ctr: ctr.base.projection):
            table = ctrs.tabulate(list(alike), model.counts)
            combinations.append(Combination(columns.terms(projection), *table))

        if not floats and not combinations:  # a constant still has to count the rows
            floats = model.floats[:1]
            if not floats:
                combinations = [Combination.coding(columns.hash(model.cats[0].number), np.zeros(0))]
        counters = Counters.pack(combinations) if combinations else None
        numbers = [feature.position for feature in floats]
        return cls(width, names, numbers, list(columns.hashed), counters, _splits(model, floats))

    @property
    def columns(self) -> int:
        return len(self.numbers) + (self.counters.width if self.counters else 0)

    def matrix(self, table: Table) -> str:
        numbers = [table.take(self.numbers).matrix(dtypes.FLOAT32)] if self.numbers else []
        if self.counters is None:
            return numbers[0]
        builder, hashes = table.builder, [_hashed(table.take([i])) for i in self.categories]
        joined = builder.emit("Concat", hashes, axis=1) if len(hashes) > 1 else hashes[0]
        return builder.emit("Counters", [joined, *numbers], dtypes.FLOAT32, counters=self.counters)


def _hashed(table: Table) -> str:
    text, (column,) = table.text(), table.columns
    assert isinstance(column, Raw)
    table.inputs.spelt.add(column.feature)
    return table.builder.emit("CityHash", [text], dtypes.INT32, fill=column.fill)


def _header(features: Sequence[FloatFeature | CatFeature]) -> tuple[int, list[str] | None]:
    """How many features there are, and their names if they all have one."""
    names = {feature.position: feature.name for feature in features}
    if not features or len(names) < len(features):
        raise ModelError("it has no features, or two in one position")
    check_range("a feature's position", np.array(list(names)), len(names) + _MAX_DROPPED)
    width = max(names) + 1
    return width, [names.get(i, str(i)) for i in range(width)] if all(names.values()) else None


def _splits(model: Cbm, floats: list[FloatFeature]) -> Splits:
    thresholds = [feature.borders for feature in floats]
    thresholds += [np.arange(len(one_hot.hashes)) for one_hot in model.one_hots]
    thresholds += [ctr.borders for ctr in model.ctrs]
    column = np.repeat(np.arange(len(thresholds)), [len(each) for each in thresholds])
    threshold = np.concatenate([np.zeros(0, np.float32), *thresholds], dtype=np.float32)
    is_code = (column >= len(floats)) & (column < len(floats) + len(model.one_hots))
    highest = np.isin(column, np.flatnonzero([feature.nan_is_highest for feature in floats]))
    mode = np.where(is_code, Mode.EQ, Mode.GT)
    return Splits(column, mode, threshold, highest & (threshold < np.inf))


class _Columns:
    """Where the features that counters name lie, in the matrices of numbers and of hashes."""

    def __init__(self, floats: list[FloatFeature], cats: list[CatFeature]) -> None:
        self._floats = {f.number: (i, f.nan_is_highest) for i, f in enumerate(floats)}
        self._positions = {feature.number: feature.position for feature in cats}
        self.hashed: dict[int, int] = {}  # from a feature's position to its column

    def hash(self, number: int) -> int:
        if number not in self._positions:
            raise ModelError(f"a split names the categorical feature {number}, which it lacks")
        return self.hashed.setdefault(self._positions[number], len(self.hashed))

    def terms(self, projection: Projection) -> list[Term]:
        if not projection.categories:
            raise ModelError("a counter has no categorical feature")
        terms = [Term(Kind.HASH, self.hash(number)) for number in projection.categories]
        for number, border in projection.borders:
            if number not in self._floats:
                raise ModelError(f"a counter names the float feature {number}, which it lacks")
            column, nan_is_highest = self._floats[number]
            terms.append(Term.exceeds(column, border, nan_is_highest and border < np.inf))
        return terms + [Term(Kind.HASH_TEST, self.hash(n), low) for n, low in projection.one_hots]
