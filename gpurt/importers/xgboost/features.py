"""From the caller's columns to the float32 matrix that a booster reads, where NaN is missing."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.native.table import Raw, Table
from gpurt.importers.xgboost.document import Document
from gpurt.ml.columns import Action, ColumnOp
from gpurt.ml.trees import Mode, Trees

_FLOOR: ColumnOp = (Action.FLOOR, 0.0, 0.0)  # 3.7 is the code 3, and -0.4 is in no set


@dataclass(frozen=True)
class Features:
    width: int
    names: list[str] | None
    coded: frozenset[int]  # those that are tested for being in a set of codes
    categories: dict[int, list[Any] | None]  # names in the order of their codes; None if lost

    def table(self, table: Table, missing: float) -> Table:
        if table.sparse is None:  # no pipeline has made the caller's frame a matrix of values
            own = (c for i, c in enumerate(table.columns) if i not in self.categories)
            table.inputs.by_code.update(c.feature for c in own if isinstance(c, Raw))
        # The caller's own sparse matrix has arrived with NaN in its gaps, and may store zeros.
        is_own = table.sparse is None and all(isinstance(c, Raw) for c in table.columns)
        blanks = [0.0] if not is_own and table.is_sparse else []
        with np.errstate(over="ignore"):
            blanks += [] if math.isnan(missing) else [float(np.float32(missing))]
        blanking = [(Action.REPLACE, blank, math.nan) for blank in blanks]

        if self.categories and not table.inputs.ask("array"):
            columns = [self._encoded(table.take([i]), i) for i in range(self.width)]
            table = columns[0].beside(*columns[1:])
        steps = [[*blanking, _FLOOR] if i in self.coded else blanking for i in range(self.width)]
        return table.apply(steps, dtypes.FLOAT32)

    def _encoded(self, column: Table, feature: int) -> Table:
        if feature not in self.categories:
            return column
        if (names := self.categories[feature]) is None:
            name = repr(self.names[feature]) if self.names else f"feature {feature}"
            raise UnsupportedError(
                f"the names of the categories of {name} are not all ASCII, and XGBoost 3.1 to 3.3 "
                "cut such names short; train with XGBoost 3.4 or later"
            )
        codes = np.array([*range(len(names)), np.nan, np.nan], np.float32)
        return column.of(column.lookup(names, codes))


def coded_features(trees: Trees, version: tuple[int, ...]) -> frozenset[int]:
    is_set = trees.mode == Mode.MEMBER
    coded = np.unique(trees.feature[is_set])
    if coded.size and version < (1, 7, 3):  # codes past a set's last went the way of missing ones
        advice = "load and save it with a later XGBoost"
        raise UnsupportedError(f"categorical splits from before 1.7.3 are not supported; {advice}")
    if coded.size and (both := coded[np.isin(coded, trees.feature[~is_set])]).size:
        raise UnsupportedError(f"feature {both[0]} is split both as a number and as a category")
    return frozenset(coded.tolist())


def stored_categories(
    model: Document, width: int, version: tuple[int, ...]
) -> dict[int, list[Any] | None]:
    """Since version 3.1, XGBoost keeps the categories of the frame that it was trained on."""
    columns = model["cats"].each("enc", dict) if "cats" in model else []
    if len(columns) not in (0, width):
        raise ModelError(f"it has categories for {len(columns)} features, expected {width}")
    found = {i: _names(Document(column), version) for i, column in enumerate(columns)}
    return {i: names for i, names in found.items() if names != []}


def _names(column: Document, version: tuple[int, ...]) -> list[Any] | None:
    values = column.numbers("values", np.int64)
    if "offsets" not in column:
        return values.tolist()
    text, offsets = values.astype(np.uint8).tobytes(), column.numbers("offsets", np.int64)
    if offsets[:1].any() or (np.diff(offsets) < 0).any() or offsets.max(initial=0) != len(text):
        raise ModelError("the names of a feature's categories do not match their offsets")
    # These versions counted pandas' letters for bytes, so the end of the text was never stored.
    if version < (3, 4) and not text.isascii():
        return None
    try:
        return [text[start:end].decode() for start, end in itertools.pairwise(offsets.tolist())]
    except UnicodeDecodeError:  # one of them trained it, and a later one saved it again
        return None
