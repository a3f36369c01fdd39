"""Build a feature matrix from column recipes, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support.jit import inner, jit, u64
from gpurt.devices.cpu.support.search import TILE, count_below, index, key_of
from gpurt.errors import InputError
from gpurt.ml import columns as recipes
from gpurt.ml.columns import Action, PackedColumns
from gpurt.types import TensorType

_ROUND, _ADD, _MULTIPLY, _DIVIDE, _REPLACE, _EXCEEDS, _FLOOR, _ = (
    action.value for action in Action
)


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    # A compiled call is slow to take many arrays, so inputs of one dtype are joined first.
    groups = []
    for kind in {source.dtype for source in sources}:
        members = [i for i, source in enumerate(sources) if source.dtype == kind]
        widths = np.array([source.size if source.dtype == kind else 0 for source in sources])
        columns = packed.columns[np.isin(packed.columns[:, recipes.SOURCE], members)]
        columns[:, recipes.INDEX] += (np.cumsum(widths) - widths)[columns[:, recipes.SOURCE]]
        groups.append((members, columns))
    spans = packed.columns[:, [recipes.FIRST_KEY, recipes.END_KEY]].clip(0)
    sorted_keys = [packed.keys[start:end] for start, end in spans]
    tables = packed.steps, packed.keys, packed.values, *index(sorted_keys, packed.keys.dtype)
    width = len(packed.columns)

    def make(inputs: Sequence[Array], rows: int) -> Array:
        out = np.empty((rows, width), dtype)
        for members, columns in groups:
            joined = inputs[members[0]]
            if len(members) > 1:
                joined = np.concatenate([inputs[i] for i in members], axis=1)
            if (error := _make(np.ascontiguousarray(joined), columns, *tables, out)) >= 0:
                raise InputError(packed.errors[error])
        return out

    return make


@jit
def _make(
    source: Any, columns: Any, steps: Any, keys: Any, values: Any, trees: Any, places: Any, out: Any
) -> int:
    """Returns the error of a column that reaches its limit, or -1."""
    x, wanted, below = np.empty(TILE), np.empty(TILE, np.int64), np.empty(TILE, np.uint32)
    for first in range(0, len(source), TILE):
        top, count = u64(first), u64(min(TILE, len(source) - first))
        for c in range(len(columns)):
            column, target = u64(columns[c, recipes.INDEX]), u64(columns[c, recipes.TARGET])
            start, end = columns[c, recipes.FIRST_KEY], columns[c, recipes.END_KEY]
            first_step, end_step = columns[c, recipes.FIRST_STEP], columns[c, recipes.END_STEP]
            if end >= 0:
                for i in range(count):
                    wanted[i] = _wide_key(source[top + i, column])
                count_below(trees, places[target, 0], places[target, 1], wanted, count, below)
                for i in range(count):
                    at = u64(start + below[i])
                    x[i] = values[at if keys[at] == wanted[i] else u64(end)]
            elif first_step < end_step and steps[first_step, 0] == _ROUND:
                for i in range(count):  # past 2**53, going by way of double would round twice
                    x[i] = np.float32(source[top + i, column])
            else:
                for i in range(count):
                    x[i] = source[top + i, column]
            for s in range(first_step, end_step):
                _apply(steps[s, 0], steps[s, 1], steps[s, 2], x, count)
            for i in range(count):
                out[top + i, target] = x[i]
            for i in range(count if columns[c, recipes.ERROR] >= 0 else u64(0)):
                if x[i] >= columns[c, recipes.LIMIT]:
                    return columns[c, recipes.ERROR]
    return -1


@inner
def _wide_key(x: Any) -> Any:
    return key_of(np.float64(x)) if isinstance(x, np.float32) else key_of(x)


@inner
def _apply(action: float, a: float, b: float, x: Any, count: Any) -> None:
    for i in range(count):  # the compiler moves the choice out of the loop
        if action == _ROUND:
            x[i] = np.float32(x[i])
        elif action == _ADD:
            x[i] += a
        elif action == _MULTIPLY:
            x[i] *= a
        elif action == _DIVIDE:
            x[i] /= a
        elif action == _REPLACE:
            x[i] = b if (x[i] == a) | (math.isnan(x[i]) & math.isnan(a)) else x[i]
        elif action == _EXCEEDS:
            x[i] = x[i] > a
        else:
            x[i] = np.floor(x[i]) if action == _FLOOR else np.trunc(x[i])
