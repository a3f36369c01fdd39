"""OneHotEncoder, OrdinalEncoder and TargetEncoder: one look-up for each column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import UnsupportedError
from gpurt.importers.native.snapshot import Fitted
from gpurt.importers.native.table import Raw, Table
from gpurt.importers.sklearn.registry import transformer
from gpurt.importers.sklearn.transformers import common
from gpurt.ml.columns import Column, Refusals
from gpurt.ml.keys import LookupTable
from gpurt.ml.trees import check_range

UNKNOWN = -1  # as a place among categories; so what an unknown one gives goes last in an array


@dataclass(frozen=True)
class Feature:
    """One column as numbers, and the places of those among its encoder's `categories_`."""

    numbers: Table
    places: LookupTable
    refusals: Refusals

    def recipe(self, values: np.ndarray) -> Column:
        """`values` has one for each category, and last one for any other."""
        table = replace(self.places, values=values[self.places.values])
        return Column(table=table, refusals=self.refusals)


def _features(fitted: Fitted, table: Table, strict: bool) -> Iterator[Feature]:
    common.require_dense(fitted, table)
    for i, (categories, name) in enumerate(zip(fitted.categories_, table.names, strict=True)):
        column, label = table.take([i]), f"feature {i}" if name is None else repr(name)
        listed = categories.tolist()
        known = [at for at, category in enumerate(listed) if not common.is_null(category)]
        numbers, found = column.keyed([listed[at] for at in known])
        places = np.array([*known, UNKNOWN, _null_place(column, listed, label)])[found.values]
        keys, refusals = found.keys, []
        if keys.dtype.kind == "f":  # in the order of keys, NaN is first
            keys = np.concatenate([keys[:1], [-np.inf], keys[1:], [np.inf]])
            places = np.insert(places, [1, -1], UNKNOWN)
            refusals.append((np.append(np.isinf(keys), False), f"{fitted.kind} takes no infinity"))
        if strict:
            message = f"{fitted.kind} refuses unknown categories of {label}"
            refusals.append((places == UNKNOWN, message))
        yield Feature(numbers, LookupTable(keys, places), tuple(refusals))


def _null_place(column: Table, categories: list[Any], label: str) -> int:
    """All nulls are one to us, so an encoder must not have learnt to tell them apart."""
    nulls = [at for at, category in enumerate(categories) if common.is_null(category)]
    (own,) = column.columns
    is_filled = isinstance(own, Raw) and own.fill is not None
    if len(nulls) + is_filled > 1:
        advice = "make all its nulls NaN and train again"
        raise UnsupportedError(f"None and NaN are encoded differently in {label}; {advice}")
    return nulls[0] if nulls else UNKNOWN


def _encoded(table: Table, pairs: Sequence[tuple[Feature, np.ndarray]], dtype: np.dtype) -> Table:
    numbers = table.take([]).beside(*(feature.numbers for feature, _ in pairs))
    recipes = [feature.recipe(values.astype(dtype)) for feature, values in pairs]
    return replace(numbers.compute(recipes, dtype, dtypes.FLOAT64), sparse=False)


def one_hot_columns(codes: Table, depths: list[int], held: np.dtype, sparse: bool) -> Table:
    """A code that is its column's depth leaves all of that column's indicators at zero."""
    table, dtype = codes.take([]), common.storage(held, "a one-hot encoding")
    if any(depths):
        x = codes.matrix(dtypes.FLOAT32)
        table = codes.of(codes.builder.emit("Indicators", [x], dtype, depths=depths))
    return replace(table if held == dtype else table.marked(held=held), sparse=sparse)


def _keep_groups(encoder: Any) -> dict[str, Any]:
    """`groups` has each category's code, of which the infrequent ones share the highest."""
    mappings = getattr(encoder, "_default_to_infrequent_mappings", None)
    if not encoder._infrequent_enabled:
        mappings = [None] * len(encoder.categories_)
    shared = common.fields(encoder, "categories_", "handle_unknown")
    return shared | {"groups": mappings, "dtype": np.dtype(encoder.dtype).str}


def _keep_one_hot(encoder: Any) -> dict[str, Any]:
    dropped = encoder._drop_idx_after_grouping
    dropped = [None] * len(encoder.categories_) if dropped is None else dropped.tolist()
    own = {"dropped": dropped, "sparse": encoder.sparse_output}
    if encoder.handle_unknown == "warn":  # which is one of the others, with a warning
        own["handle_unknown"] = "infrequent_if_exist" if common.is_at_least(1, 8) else "ignore"
    return _keep_groups(encoder) | own


@transformer("OneHotEncoder", keep=_keep_one_hot)
def one_hot(fitted: Fitted, table: Table) -> Table:
    pairs, depths = [], []
    for i, feature in enumerate(_features(fitted, table, fitted.handle_unknown == "error")):
        groups, dropped = fitted.groups[i], fitted.dropped[i]
        is_rare = groups is not None and fitted.handle_unknown == "infrequent_if_exist"
        groups = np.arange(len(fitted.categories_[i])) if groups is None else groups
        check_range("a category's code", groups, len(groups))
        depth = int(groups.max()) + 1
        codes = np.append(groups, depth - 1 if is_rare else depth)
        if dropped is not None:
            check_range("the dropped category", np.array([dropped]), depth)
            depth -= 1
            codes = np.where(codes == dropped, depth, codes - (codes > dropped))
        pairs.append((feature, codes))
        depths.append(depth)
    coded = _encoded(table, pairs, dtypes.FLOAT32)
    return one_hot_columns(coded, depths, np.dtype(fitted.dtype), fitted.sparse)


def _keep_ordinal(encoder: Any) -> dict[str, Any]:
    values = common.fields(encoder, "unknown_value", "encoded_missing_value")
    return _keep_groups(encoder) | values | {"nulls": encoder._missing_indices}


@transformer("OrdinalEncoder", keep=_keep_ordinal)
def ordinal(fitted: Fitted, table: Table) -> Table:
    """`nulls` has the place of NaN, by column. A learnt None is a category like any other."""
    pairs, held, strict = [], np.dtype(fitted.dtype), fitted.handle_unknown == "error"
    dtype = common.storage(held, fitted.kind)
    for i, feature in enumerate(_features(fitted, table, strict)):
        codes, groups = np.arange(len(fitted.categories_[i]) + 1.0), fitted.groups[i]
        if groups is not None:
            codes[: len(groups)] = groups
        if i in fitted.nulls:
            codes[fitted.nulls[i]] = fitted.encoded_missing_value
        codes[UNKNOWN] = 0 if strict else fitted.unknown_value
        pairs.append((feature, codes.astype(held) if held.kind in "bf" else _whole(codes, held)))
    return _encoded(table, pairs, dtype).marked(held=held)


def _whole(codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """By way of int64, so that what does not fit wraps around as in scikit-learn."""
    return codes.astype(np.int64).astype(dtype)


@transformer("TargetEncoder", keep=["categories_", "encodings_", "target_mean_"])
def target(fitted: Fitted, table: Table) -> Table:
    """With several classes, each column gives a column for each class."""
    means, encodings = np.ravel(fitted.target_mean_), iter(fitted.encodings_)
    features = _features(fitted, table, strict=False)
    pairs = [(feature, np.append(next(encodings), mean)) for feature in features for mean in means]
    return _encoded(table, pairs, dtypes.FLOAT64)
