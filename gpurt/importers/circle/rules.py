"""The checks that translations share. Keywords give each input the name that a refusal calls it by.

An optional input that is omitted passes every check.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.importers.circle.network import MAX_RANK, Operator, Shape
from gpurt.importers.circle.values import Value


def require(condition: object, rule: str) -> None:
    if not condition:
        raise ModelError(rule)


def spell(shape: Shape) -> str:
    return f"[{', '.join('?' if n is None else str(n) for n in shape)}]"


def may_equal(a: int | None, b: int | None) -> bool:
    return a is None or b is None or a == b


def _given(inputs: Mapping[str, Value | None]) -> Iterator[tuple[str, Value]]:
    return ((role, x) for role, x in inputs.items() if x)


def require_rank(least: int, most: int | None = None, /, **inputs: Value | None) -> None:
    """Exactly rank `least`, unless `most` is given."""
    most = least if most is None else most
    wanted = f"{least}" + (
        "" if most == least else " or more" if most == MAX_RANK else f" to {most}"
    )
    for role, x in _given(inputs):
        require(least <= x.rank <= most, f"{role} must have rank {wanted}, not {spell(x.shape)}")


def require_shape(shape: Shape, /, **inputs: Value | None) -> None:
    for role, x in _given(inputs):
        fits = x.rank == len(shape) and all(map(may_equal, x.shape, shape))
        require(fits, f"{role} must have shape {spell(shape)}, not {spell(x.shape)}")


def require_single(**inputs: Value | None) -> None:
    for role, x in _given(inputs):
        require(may_equal(x.size, 1), f"{role} must be one element, not {spell(x.shape)}")


def _require_kind(kinds: str, wanted: str, inputs: Mapping[str, Value | None]) -> None:
    for role, x in _given(inputs):
        require(x.dtype.kind in kinds, f"the type of {role} must be {wanted}, not {x.dtype}")


def require_real(**inputs: Value | None) -> None:
    """Floats of one type, which is what quantised inputs have become."""
    _require_kind("f", "float or quantised", inputs)
    require_one_type(**inputs)


def require_numbers(**inputs: Value | None) -> None:
    _require_kind("fiu", "numeric", inputs)
    require_one_type(**inputs)


def require_integers(**inputs: Value | None) -> None:
    _require_kind("i", "a signed integer", inputs)


def require_bool(**inputs: Value | None) -> None:
    _require_kind("b", "bool", inputs)


def require_one_type(**inputs: Value | None) -> None:
    found = {role: str(x.dtype) for role, x in _given(inputs)}
    if len(set(found.values())) > 1:
        roles, types = " and ".join(found), " and ".join(found.values())
        raise ModelError(f"{roles} must have one type, not {types}")


def require_constant(**inputs: Value | None) -> None:
    for role, x in _given(inputs):
        if not x.is_constant:
            raise UnsupportedError(f"{role} must be a constant")


def require_lengths(**inputs: Value | None) -> None:
    """Vectors with an integer for each of some axes."""
    require_integers(**inputs)
    require_rank(1, **inputs)
    for role, x in _given(inputs):
        require((x.size or 0) <= MAX_RANK, f"{role} must have at most {MAX_RANK} elements")


def require_at_least(least: int, /, **inputs: Value | int | None) -> None:
    """For options, and for the elements of those inputs that are constant."""
    for role, x in inputs.items():
        known = [x] if isinstance(x, int) else x.tolist() if x and x.is_constant else []
        lowest = min(known, default=least)
        require(lowest >= least, f"{role} must be at least {least}, not {lowest}")


def require_axes(rank: int, /, **inputs: Value | int) -> None:
    """Options or constants that count axes from either end."""
    for role, x in inputs.items():
        if isinstance(x, Value):
            require_integers(**{role: x})
            require_constant(**{role: x})
        for axis in x.tolist() if isinstance(x, Value) else [x]:
            require(-rank <= axis < rank, f"{role} {axis} is out of range for rank {rank}")


def require_broadcast(*shapes: Shape) -> None:
    for i in range(1, max(map(len, shapes)) + 1):
        if len({shape[-i] for shape in shapes if i <= len(shape)} - {1, None}) > 1:
            raise ModelError(f"shapes {' and '.join(map(spell, shapes))} do not broadcast")


def single_axis(rank: int, axis: Value) -> int:
    """The one axis that a constant names, counted from the front."""
    require_single(axis=axis)
    require_axes(rank, axis=axis)
    return axis.tolist()[0] % rank


def index_type(op: Operator) -> np.dtype:
    """The type of an output that holds positions or lengths."""
    dtype = op.outputs[0].dtype
    require(dtype in (np.int32, np.int64), "its output must be int32 or int64")
    return dtype
