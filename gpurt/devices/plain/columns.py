"""Build a feature matrix by following each column's recipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.plain import libm
from gpurt.errors import InputError
from gpurt.ml.columns import FUNCTIONS, Action, PackedColumns, Search
from gpurt.ml.keys import ordered
from gpurt.types import TensorType


def prepare(
    xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
) -> Callable[[Sequence[Array], int], Array]:
    def make(inputs: Sequence[Array], rows: int) -> Array:
        out = np.empty((rows, packed.width), dtype)
        for source, index, target, first, end, *table in packed.columns.tolist():
            x = inputs[source][:, index]
            for action, a, b in packed.steps[first:end].tolist():
                x = _step(packed, x, action, a, b)
            x = _look_up(packed, x, *table)
            if target >= 0:
                out[:, target] = x.astype(np.float64)
        return out

    return make


def _step(packed: PackedColumns, x: Array, action: Action, a: float, b: float) -> Array:
    x = x.astype(np.float32 if action == Action.ROUND else np.float64)
    if action == Action.YEO_JOHNSON:
        power, log = np.where(x >= 0, a, b), libm.log1p(abs(x))
        return np.copysign(np.where(power == 0, log, libm.expm1(power * log) / power), x)
    if action < Action.BELOW:
        return FUNCTIONS[action](x, a, b)
    if (abs(x) >= a).any() or (action == Action.BELOW and np.isnan(x).any()):
        raise InputError(packed.errors[int(b)])
    return x


def _look_up(
    packed: PackedColumns, x: Array, first: int, end: int, search: Search, refuses: int
) -> Array:
    if search == Search.NONE:
        return x
    keys, wanted = packed.keys[first:end], ordered(x.astype(f"{x.dtype.kind}8"))
    at = first + np.searchsorted(keys, wanted, "right") - 1
    is_found = (at >= first) & ((search == Search.AT_LEAST) | (packed.keys[at] == wanted))
    at = np.where(is_found, at, end)
    if refuses and (errors := packed.refusals[at]).max(initial=-1) >= 0:
        raise InputError(packed.errors[errors[errors >= 0][0]])
    return packed.values[at]
