"""Arithmetic on small integer constants, done at once.

A builder can then compute its sizes and bounds in one way, as graph nodes, whether or not they are
constant; where they are, shape inference still sees plain numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.importers.circle.values import Value

SMALL = 64  # a longer constant is not a shape

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "Where": np.where,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis=0: np.take(data, indices, axis),
    "Reshape": lambda data, shape, allowzero: data.reshape(shape),
    "Squeeze": lambda data, axes: data.squeeze(tuple(axes)),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(axes)),
}


def is_shape_like(value: Value | None) -> bool:
    return bool(
        value and value.is_constant and value.dtype.kind in "bi" and value.array.size <= SMALL
    )


def fold(
    op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> Value | None:
    """The node's result, if it is such arithmetic."""
    if op_type not in _FUNCTIONS or not all(map(is_shape_like, inputs)):
        return None
    with np.errstate(all="ignore"):
        arrays = [value.array for value in inputs if value]
        return Value.constant(_FUNCTIONS[op_type](*arrays, **attributes))
