"""Recipes for the columns of a feature matrix, so that one kernel can do all the preprocessing.

Arithmetic is done in double. A step that the model does in float32 is followed by ROUND, which
gives the very same bits: a double is wide enough that rounding twice never differs from once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gpurt.ml.keys import LookupTable, ordered


class Action(IntEnum):
    ROUND = 0  # to float32
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    REPLACE = 4  # the first operand, which may be NaN, by the second
    EXCEEDS = 5  # 1 if greater than the operand, else 0
    FLOOR = 6
    TRUNCATE = 7


_ARITHMETIC = Action.ADD, Action.MULTIPLY, Action.DIVIDE  # the actions that round their results
ColumnOp = tuple[Action, float, float]
ROUND: ColumnOp = (Action.ROUND, 0.0, 0.0)
SOURCE_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))

# The columns of `PackedColumns.columns`.
SOURCE, INDEX, TARGET, FIRST_STEP, END_STEP, FIRST_KEY, END_KEY, LIMIT, ERROR = range(9)


@dataclass(frozen=True, eq=False)
class Column:
    """Column `index` of input `source`, then either looked up in `table` or put through `steps`."""

    source: int
    index: int
    steps: tuple[ColumnOp, ...] = ()
    table: LookupTable | None = None
    limit: tuple[int, str] | None = None  # a bound on the result, and the error for reaching it

    def then(self, steps: Sequence[ColumnOp]) -> Column:
        """With more steps. After a look-up they cost nothing: they are applied to its table."""
        if self.table is None:
            return replace(self, steps=(*self.steps, *steps))
        values = apply_steps(steps, self.table.values)
        return replace(self, table=LookupTable(self.table.keys, values))


@np.errstate(all="ignore")
def apply_steps(steps: Sequence[ColumnOp], x: np.ndarray) -> np.ndarray:
    """What the kernels compute, for use at load."""
    ufuncs = {Action.ADD: np.add, Action.MULTIPLY: np.multiply, Action.DIVIDE: np.divide}
    for action, a, b in steps:
        x = x.astype(np.float32 if action == Action.ROUND else np.float64)
        if action == Action.REPLACE:
            x = np.where(np.isnan(x) if np.isnan(a) else x == a, b, x)
        elif action in (Action.FLOOR, Action.TRUNCATE):
            x = np.floor(x) if action == Action.FLOOR else np.trunc(x)
        elif action != Action.ROUND:
            x = ufuncs.get(action, np.greater)(x, a).astype(np.float64)
    return x


def in_dtype(dtype: np.dtype, action: Action, a: float = 0.0, b: float = 0.0) -> list[ColumnOp]:
    """The steps of one operation in float32 or float64."""
    exact = dtype == np.float64 or action not in _ARITHMETIC
    return [(action, float(a), float(b))] + ([] if exact else [ROUND])


@dataclass(frozen=True, eq=False)
class PackedColumns:
    columns: np.ndarray  # [columns, 9] int64; END_KEY and ERROR are -1 where they do not apply
    steps: np.ndarray  # [steps, 3] float64
    keys: np.ndarray  # int64 (of a double, for floats), with a spare place after each table
    values: np.ndarray  # float64, beside the keys; the spare place holds the default
    errors: list[str]


def pack(columns: Sequence[Column]) -> PackedColumns:
    table, steps = np.zeros((len(columns), 9), np.int64), list[ColumnOp]()
    keys, values, end = [np.zeros(0, np.int64)], [np.zeros(0)], 0
    errors: dict[str, int] = {}
    for target, column in enumerate(columns):
        span = (0, -1)
        if (lookup := column.table) is not None:
            wide = lookup.keys.astype(np.float64 if lookup.keys.dtype.kind == "f" else np.int64)
            keys.append(np.append(ordered(wide), 0))
            values.append(lookup.values.astype(np.float64))
            span, end = (end, end + len(wide)), end + len(wide) + 1
        own = (len(steps), len(steps) + len(column.steps))
        limit = column.limit
        check = (limit[0], errors.setdefault(limit[1], len(errors))) if limit else (0, -1)
        table[target] = column.source, column.index, target, *own, *span, *check
        steps += column.steps
    program = np.array(steps, np.float64).reshape(-1, 3)
    return PackedColumns(table, program, np.concatenate(keys), np.concatenate(values), list(errors))


@np.errstate(over="ignore")
def fits_float32(packed: PackedColumns, sources: Sequence[np.dtype]) -> bool:
    """Whether float32 arithmetic throughout gives the same float32 results."""
    actions, operands = packed.steps[:, 0], packed.steps[:, 1:]
    first, end = packed.columns[:, FIRST_STEP], packed.columns[:, END_STEP]
    is_wide = np.array([dtype != np.float32 for dtype in sources], bool)[packed.columns[:, SOURCE]]
    # A step may leave more bits than a float32 has only if the next one, or the end, rounds them.
    then_rounds = np.append(actions[1:] == Action.ROUND, True)[: len(actions)]
    then_rounds[end[first < end] - 1] = True
    return bool(
        (actions[first[is_wide & (first < end)]] == Action.ROUND).all()
        and then_rounds[np.isin(actions, _ARITHMETIC)].all()
        and np.array_equal(operands.astype(np.float32), operands, equal_nan=True)
    )
