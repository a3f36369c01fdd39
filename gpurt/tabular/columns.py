"""Recipes for the columns of a feature matrix, so that one kernel can do all the preprocessing.

Arithmetic is done in double. A step that the model does in float32 is followed by ROUND, which
gives the very same bits: a double is wide enough that rounding twice never differs from once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gpurt.tabular.keys import LookupTable, ordered


class Action(IntEnum):
    ROUND = 0  # to float32
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    REPLACE = 4  # the first operand, which may be NaN, by the second
    EXCEEDS = 5  # 1 if greater than the operand, else 0


Step = tuple[Action, float, float]
ROUND: Step = (Action.ROUND, 0.0, 0.0)
SOURCE_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))

# The columns of `PackedColumns.columns`.
SOURCE, INDEX, TARGET, FIRST_STEP, END_STEP, FIRST_KEY, END_KEY = range(7)


@dataclass(frozen=True, eq=False)
class Column:
    """Column `index` of input `source`, then either looked up in `table` or put through `steps`."""

    source: int
    index: int
    steps: tuple[Step, ...] = ()
    table: LookupTable | None = None

    def then(self, steps: Sequence[Step]) -> Column:
        """With more steps. After a look-up they cost nothing: they are applied to its table."""
        if self.table is None:
            return replace(self, steps=(*self.steps, *steps))
        values = self.table.values
        with np.errstate(all="ignore"):
            for step in steps:
                values = _apply(step, values)
        return replace(self, table=LookupTable(self.table.keys, values))


def _apply(step: Step, x: np.ndarray) -> np.ndarray:
    action, a, b = step
    if action == Action.ROUND:
        return x.astype(np.float32)
    x = x.astype(np.float64)
    if action == Action.REPLACE:
        return np.where(np.isnan(x) if np.isnan(a) else x == a, b, x)
    ufuncs = {Action.ADD: np.add, Action.MULTIPLY: np.multiply, Action.DIVIDE: np.divide}
    return ufuncs.get(action, np.greater)(x, a).astype(np.float64)


def in_dtype(dtype: np.dtype, action: Action, a: float, b: float = 0.0) -> list[Step]:
    """The steps of one operation in float32 or float64."""
    exact = dtype == np.float64 or action in (Action.REPLACE, Action.EXCEEDS)
    return [(action, float(a), float(b))] + ([] if exact else [ROUND])


@dataclass(frozen=True, eq=False)
class PackedColumns:
    columns: np.ndarray  # [columns, 8] int64; END_KEY is -1 where there is no look-up
    steps: np.ndarray  # [steps, 3] float64
    keys: np.ndarray  # int64 (of a double, for floats), with a spare place after each table
    values: np.ndarray  # float64, beside the keys; the spare place holds the default


def pack(columns: Sequence[Column]) -> PackedColumns:
    table, steps = np.zeros((len(columns), 8), np.int64), list[Step]()
    keys, values, end = [np.zeros(0, np.int64)], [np.zeros(0)], 0
    for target, column in enumerate(columns):
        span = (0, -1)
        if (lookup := column.table) is not None:
            wide = lookup.keys.astype(np.float64 if lookup.keys.dtype.kind == "f" else np.int64)
            keys.append(np.append(ordered(wide), 0))
            values.append(lookup.values.astype(np.float64))
            span, end = (end, end + len(wide)), end + len(wide) + 1
        own = (len(steps), len(steps) + len(column.steps))
        table[target, :7] = column.source, column.index, target, *own, *span
        steps += column.steps
    packed_steps = np.array(steps, np.float64).reshape(-1, 3)
    return PackedColumns(table, packed_steps, np.concatenate(keys), np.concatenate(values))
