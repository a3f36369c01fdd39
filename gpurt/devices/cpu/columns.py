"""Build a feature matrix from column recipes, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.cpu.support.jit import inner, jit, u64
from gpurt.devices.cpu.support.search import TILE, count_below, index, key_of
from gpurt.errors import InputError
from gpurt.ml import columns as recipes
from gpurt.ml.columns import Action, PackedColumns, Search
from gpurt.types import TensorType

_ROUND, _ADD, _MULTIPLY, _DIVIDE, _REPLACE, _EXCEEDS, _FLOOR, _TRUNCATE = map(int, [*Action][:8])
_EQUALS, _CLIP, _YEO_JOHNSON, _BELOW, _BELOW_OR_NAN = map(int, [*Action][8:])
_NONE, _EQUAL, _AT_LEAST, _DIRECT = map(int, Search)


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    spans = packed.columns[:, [recipes.FIRST_KEY, recipes.END_KEY]]
    trees, places = index([packed.keys[start:end] for start, end in spans], packed.keys.dtype)
    # A compiled call is slow to take many arrays, so inputs of one dtype are joined first.
    groups = []
    for kind in {source.dtype for source in sources}:
        members = [i for i, source in enumerate(sources) if source.dtype == kind]
        widths = np.array([source.size if source.dtype == kind else 0 for source in sources])
        own = np.isin(packed.columns[:, recipes.SOURCE], members)
        columns = packed.columns[own]
        columns[:, recipes.INDEX] += (np.cumsum(widths) - widths)[columns[:, recipes.SOURCE]]
        groups.append((members, columns, places[own]))
    tables = packed.steps, packed.keys, packed.values, packed.refusals, trees

    def fill(source: Array, group: int, out: Array) -> None:
        if (error := _make(source, *groups[group][1:], *tables, out)) >= 0:
            raise InputError(packed.errors[error])

    def make(inputs: Sequence[Array], rows: int) -> Array:
        out = tape.empty((rows, packed.width), dtype)
        for group, (members, _, _) in enumerate(groups):
            joined = inputs[members[0]]
            if len(members) > 1:
                joined = np.concatenate([inputs[i] for i in members], axis=1)
            tape.run(fill, tape.contiguous(joined), group, out)
        return out

    return make


@jit
def _make(
    source: Any,
    columns: Any,
    places: Any,
    steps: Any,
    keys: Any,
    values: Any,
    refusals: Any,
    trees: Any,
    out: Any,
) -> int:
    """Returns the error of a check that fails, or -1."""
    x, wanted, at = np.empty(TILE), np.empty(TILE, np.int64), np.empty(TILE, np.uint32)
    for first in range(0, len(source), TILE):
        top, count = u64(first), u64(min(TILE, len(source) - first))
        for c in range(len(columns)):
            column, search = u64(columns[c, recipes.INDEX]), columns[c, recipes.SEARCH]
            first_step, end_step = columns[c, recipes.FIRST_STEP], columns[c, recipes.END_STEP]
            if search != _NONE and first_step == end_step:
                for i in range(count):
                    wanted[i] = _wide_key(source[top + i, column])
            elif first_step < end_step and steps[first_step, 0] == _ROUND:
                for i in range(count):  # past 2**53, going by way of double would round twice
                    x[i] = np.float32(source[top + i, column])
            else:
                for i in range(count):
                    x[i] = source[top + i, column]
            for s in range(first_step, end_step):
                action, a, b = steps[s, 0], steps[s, 1], steps[s, 2]
                if action < _EQUALS:
                    _apply(action, a, b, x, count)
                elif action < _BELOW:
                    _apply_rare(action, a, b, x, count)
                elif _fails(action == _BELOW_OR_NAN, a, x, count):
                    return int(b)
            if search != _NONE:
                for i in range(count if first_step < end_step else u64(0)):
                    wanted[i] = key_of(x[i])
                start, tree = u64(columns[c, recipes.FIRST_KEY]), (places[c, 0], places[c, 1])
                _find(search, keys, start, trees, tree, wanted, count, at)
                for i in range(count):
                    x[i] = values[start + at[i]]
                for i in range(count if columns[c, recipes.REFUSES] else u64(0)):
                    if refusals[start + at[i]] >= 0:
                        return refusals[start + at[i]]
            target = columns[c, recipes.TARGET]
            for i in range(count if target >= 0 else u64(0)):
                out[top + i, u64(target)] = x[i]
    return -1


@inner
def _find(
    search: int, keys: Any, start: Any, trees: Any, tree: Any, wanted: Any, count: Any, at: Any
) -> None:
    """Each wanted key's place in one table. The default's is the table's size."""
    root, size = tree
    if search == _DIRECT:
        for i in range(count):
            at[i] = min(u64(wanted[i]), size)
        return
    count_below(trees, root, size, wanted, count, at)
    for i in range(count):
        place = u64(at[i])
        otherwise = min(place - u64(1), size) if search == _AT_LEAST else size
        at[i] = place if (keys[start + place] == wanted[i]) & (place < size) else otherwise


@inner
def _fails(allow_nan: bool, bound: float, x: Any, count: Any) -> bool:
    failed = False
    for i in range(count):
        failed |= (abs(x[i]) >= bound) | (math.isnan(x[i]) & (not allow_nan))
    return failed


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
        elif action == _FLOOR:
            x[i] = np.floor(x[i])
        else:
            x[i] = np.trunc(x[i])


@inner
def _apply_rare(action: float, a: float, b: float, x: Any, count: Any) -> None:
    """Apart from `_apply`, since the compiler moves only so many choices out of one loop."""
    if action == _EQUALS:
        for i in range(count):
            x[i] = (x[i] == a) | (math.isnan(x[i]) & math.isnan(a))
    elif action == _CLIP:
        for i in range(count):
            x[i] = a if x[i] < a else b if x[i] > b else x[i]
    else:
        for i in range(count):
            power, log = a if x[i] >= 0 else b, math.log1p(abs(x[i]))
            x[i] = math.copysign(math.expm1(power * log) / power if power else log, x[i])
