"""Recipes for the columns of a feature matrix, so that one kernel can do all the preprocessing.

Arithmetic is done in double. A step that the model does in float32 is followed by ROUND, which
gives the very same bits: a double is wide enough that rounding twice never differs from once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from gpurt.ml.keys import LookupTable, Ranges, ordered


class Action(IntEnum):
    ROUND = 0  # to float32
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    REPLACE = 4  # the first operand, which may be NaN, by the second
    EXCEEDS = 5  # 1 if greater than the operand, else 0
    FLOOR = 6
    TRUNCATE = 7
    EQUALS = 8  # 1 if it is the operand, which may be NaN, else 0
    CLIP = 9
    YEO_JOHNSON = 10  # with these powers for what is not negative, and for what is
    # A check fails the run, with the second operand as its message, unless a value's size is:
    BELOW = 11  # the first operand
    BELOW_OR_NAN = 12


class Search(IntEnum):
    """How a column is found among its table's keys."""

    NONE = 0
    EQUAL = 1
    AT_LEAST = 2  # see `Ranges`
    DIRECT = 3  # the keys are 0, 1, 2 and so on


_ARITHMETIC = Action.ADD, Action.MULTIPLY, Action.DIVIDE  # the actions that round their results
ColumnOp = tuple[Action, float, float | str]
Refusals = tuple[tuple[np.ndarray, str], ...]  # masks of the values that fail a run, and why
ROUND: ColumnOp = (Action.ROUND, 0.0, 0.0)
SOURCE_DTYPES = tuple(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))

# The columns of `PackedColumns.columns`.
SOURCE, INDEX, TARGET, FIRST_STEP, END_STEP, FIRST_KEY, END_KEY, SEARCH, REFUSES = range(9)


@dataclass(frozen=True, eq=False)
class Column:
    """Column `index` of input `source`, put through `steps` and then looked up in `table`."""

    source: int = 0
    index: int = 0
    steps: tuple[ColumnOp, ...] = ()
    table: LookupTable | None = None
    refusals: Refusals = ()  # among the table's values

    def then(self, steps: Sequence[ColumnOp]) -> Column:
        return self.feeding(Column(steps=tuple(steps)))

    def feeding(self, other: Column) -> Column:
        """This recipe and then `other`, which after a look-up is only applied to its table."""
        if self.table is None:
            steps = self.steps + other.steps
            return Column(self.source, self.index, steps, other.table, other.refusals)
        values, refusals = other.follow(self.table.values)
        table = replace(self.table, values=values)
        return replace(self, table=table, refusals=self.refusals + refusals)

    @np.errstate(all="ignore")
    def follow(self, x: np.ndarray) -> tuple[np.ndarray, Refusals]:
        """What the kernels make of some values, and those that they refuse. This is not quick."""
        refusals = []
        for action, a, b in self.steps:
            x = x.astype(np.float32 if action == Action.ROUND else np.float64)
            if isinstance(b, str):
                refusals.append((~(abs(x) < a) if action == Action.BELOW else abs(x) >= a, b))
            else:
                x = FUNCTIONS[action](x, a, b)
        if self.table is not None:
            places = self.table.find(x)
            refusals += [(refused[places], message) for refused, message in self.refusals]
            x = self.table.values[places]
        return x, tuple((refused, message) for refused, message in refusals if refused.any())

    @property
    def checks(self) -> set[Hashable]:
        """A token for each check. A recipe that goes on from this one has the same, or more."""
        ends = [i + 1 for i, step in enumerate(self.steps) if isinstance(step[2], str)]
        checks = [*(self.steps[:end] for end in ends), *(id(mask) for mask, _ in self.refusals)]
        return {(self.source, self.index, check) for check in checks}


def yeo_johnson(x: Any, above: Any, below: Any, by_log: bool = True) -> Any:
    """As SciPy computes it, or else as scikit-learn did before 1.9."""
    power, log = np.where(x >= 0, above, below), np.log1p(abs(x))
    grown = np.expm1(power * log) if by_log else (abs(x) + 1) ** power - 1
    return np.copysign(np.where(power == 0, log, grown / power), x)


def _equals(x: np.ndarray, a: float) -> np.ndarray:
    return np.isnan(x) if np.isnan(a) else x == a


FUNCTIONS: dict[Action, Callable[[np.ndarray, float, float], np.ndarray]] = {
    Action.ROUND: lambda x, a, b: x,
    Action.ADD: lambda x, a, b: x + a,
    Action.MULTIPLY: lambda x, a, b: x * a,
    Action.DIVIDE: lambda x, a, b: x / a,
    Action.REPLACE: lambda x, a, b: np.where(_equals(x, a), b, x),
    Action.EXCEEDS: lambda x, a, b: (x > a).astype(np.float64),
    Action.FLOOR: lambda x, a, b: np.floor(x),
    Action.TRUNCATE: lambda x, a, b: np.trunc(x),
    Action.EQUALS: lambda x, a, b: _equals(x, a).astype(np.float64),
    Action.CLIP: lambda x, a, b: np.where(x < a, a, np.where(x > b, b, x)),
    Action.YEO_JOHNSON: yeo_johnson,
}


def in_dtype(dtype: np.dtype, action: Action, a: float = 0.0, b: float = 0.0) -> list[ColumnOp]:
    """The steps of one operation in float32 or float64."""
    exact = dtype == np.float64 or action not in _ARITHMETIC
    return [(action, float(a), float(b))] + ([] if exact else [ROUND])


def check(message: str, bound: float = np.inf, allow_nan: bool = False) -> ColumnOp:
    return Action.BELOW_OR_NAN if allow_nan else Action.BELOW, bound, message


@dataclass(frozen=True, eq=False)
class PackedColumns:
    width: int
    columns: np.ndarray  # [columns, 9] int64; a TARGET of -1 is not stored
    steps: np.ndarray  # [steps, 3] float64; a check has a position in `errors`
    keys: np.ndarray  # int64 (of a double, for floats), with a spare place after each table
    values: np.ndarray  # float64, beside the keys; the spare place holds the default
    refusals: np.ndarray  # int32, beside the values: a position in `errors`, or -1
    errors: list[str]


def pack(columns: Sequence[Column], guards: Sequence[Column] = ()) -> PackedColumns:
    """`guards` are followed only for the sake of their checks."""
    rows, steps, errors = [], list[tuple[float, float, float]](), dict[str, int]()
    keys, values, refusals = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0, np.int32)]

    def numbered(operand: float | str) -> float:
        return errors.setdefault(operand, len(errors)) if isinstance(operand, str) else operand

    end = 0
    for target, column in [*enumerate(columns), *((-1, guard) for guard in guards)]:
        lookup = (0, 0, Search.NONE, False)
        if (table := column.table) is not None:
            wide = table.keys.astype(np.float64 if table.keys.dtype.kind == "f" else np.int64)
            keys.append(np.append(ordered(wide), 0))
            values.append(table.values.astype(np.float64))
            refusals.append(np.full(len(table.values), -1, np.int32))
            for refused, message in reversed(column.refusals):
                refusals[-1][refused] = numbered(message)
            lookup = end, end + len(wide), _search(table), bool(column.refusals)
            end += len(wide) + 1
        own = len(steps), len(steps) + len(column.steps)
        rows.append((column.source, column.index, target, *own, *lookup))
        steps += [(action, a, numbered(b)) for action, a, b in column.steps]
    return PackedColumns(
        len(columns),
        np.array(rows, np.int64).reshape(-1, 9),
        np.array(steps, np.float64).reshape(-1, 3),
        np.concatenate(keys),
        np.concatenate(values),
        np.concatenate(refusals),
        list(errors),
    )


def _search(table: LookupTable) -> Search:
    if isinstance(table, Ranges):
        return Search.AT_LEAST
    counts = table.keys.dtype.kind == "i" and (table.keys == np.arange(len(table.keys))).all()
    return Search.DIRECT if counts else Search.EQUAL


def fits_float32(packed: PackedColumns, sources: Sequence[np.dtype], dtype: np.dtype) -> bool:
    """Whether float32 arithmetic throughout gives the same results of `dtype`."""
    actions, operands, columns = packed.steps[:, 0], packed.steps[:, 1:], packed.columns
    is_wide = np.array([source != np.float32 for source in sources], bool)[columns[:, SOURCE]]
    has_steps, ends = (
        columns[:, FIRST_STEP] < columns[:, END_STEP],
        columns[:, SEARCH] == Search.NONE,
    )
    if dtype == np.float64:  # so nothing is rounded at the end
        if (is_wide & ends & ~has_steps).any() or not _are_single(packed.values):
            return False
        ends[:] = False
    # A step may leave more bits than a float32 has only if the next one, or the end, rounds them.
    then_rounds = np.roll(actions == Action.ROUND, -1)
    then_rounds[columns[has_steps, END_STEP] - 1] = ends[has_steps]
    return bool(
        (actions[columns[is_wide & has_steps, FIRST_STEP]] == Action.ROUND).all()
        and then_rounds[np.isin(actions, _ARITHMETIC)].all()
        and Action.YEO_JOHNSON not in actions
        and _are_single(operands)
    )


@np.errstate(over="ignore")
def _are_single(values: np.ndarray) -> bool:
    return np.array_equal(values.astype(np.float32), values, equal_nan=True)
