"""Operators that read a shape, or give the same elements another one. None of them computes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import Integers, allocatable, axes_of, axis_of, integers
from gpurt.ops.facts import SIZES, Operand, Unknown, agreed, any_axis, broadcast_shapes
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import Dim, Expr, is_nonnegative, symbol
from gpurt.types import Shape


def _axis_count(x: Operand, *, start: int = 0, end: int | None = None) -> tuple[int | None]:
    return (len(x.shape[start:end]) if x.has_rank else None,)


@op("Shape", host_only=True, shape_only=[0], shape=_axis_count)
@with_facts(values=lambda x, *, start=0, end: [x.shape[start:end]])
def shape_of(xp: Namespace, x: Array, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


@op("Size", host_only=True, shape_only=[0], shape=lambda: (), values=lambda x: [[x.size]])
def size_of(xp: Namespace, x: Array) -> np.ndarray:
    return np.array(x.size, np.int64)


def _doubtful_lengths(x: Operand, shape: Operand, *, allowzero: int = 0) -> list[Dim]:
    """The computed lengths that would stand for something else if they came to 0 or -1."""
    own = x.shape if x.has_rank else ()
    return [
        n
        for i, n in enumerate(shape.values)
        if isinstance(n, Expr) and (n,) != own[i : i + 1] and not (allowzero and is_nonnegative(n))
    ]


def _reshaped(x: Operand, shape: Operand, *, allowzero: int = 0, assumed: bool = False) -> Shape:
    doubtful = [] if assumed else _doubtful_lengths(x, shape, allowzero=allowzero)
    own = x.shape_or(len(shape.values))
    lengths = [
        symbol(after=[n]) if n in doubtful else own[i] if n == 0 and not allowzero else n
        for i, n in enumerate(shape.values)
    ]
    if -1 in lengths:  # equal factors cancel, since a sum does not divide
        have, rest = Counter(own), Counter(n for n in lengths if n != -1)
        missing = math.prod((have - rest).elements()) // math.prod((rest - have).elements())
        lengths[lengths.index(-1)] = missing if x.has_rank and not doubtful else symbol()
    if x.has_rank:
        agreed([x.size, math.prod(lengths)])
    return tuple(lengths)


@op("Reshape", since=5, host=[1], reshapes=True, shape=_reshaped, assumes=_doubtful_lengths)
def reshape(xp: Namespace, x: Array, shape: np.ndarray, *, allowzero: int = 0) -> Array:
    lengths, copied = integers(shape), set[int]()
    if not allowzero and 0 in lengths:
        if 0 in lengths[x.ndim :]:
            raise InputError(f"shape {lengths} copies a length that {list(x.shape)} does not have")
        copied = {i for i, length in enumerate(lengths) if not length}
        lengths = [length or x.shape[i] for i, length in enumerate(lengths)]
    # Copied lengths cancel out, so that [0, -1] flattens an empty batch like any other.
    if lengths.count(-1) == 1 and (rest := -_size_without(lengths, copied)) > 0:
        lengths[lengths.index(-1)] = _size_without(x.shape, copied) // rest
    if math.prod(lengths) != x.size or min(lengths, default=0) < 0:
        raise InputError(f"cannot reshape {list(x.shape)} to {integers(shape)}")
    return xp.reshape(x, lengths if x.size else allocatable(lengths))


def _size_without(shape: Sequence[int], axes: set[int]) -> int:
    return math.prod([n for i, n in enumerate(shape) if i not in axes] if axes else shape)


def _flattened(shape: Sequence[Any], axis: int) -> tuple[Any, Any]:
    cut = axis if axis == len(shape) else axis_of(axis, len(shape))
    return math.prod(shape[:cut]), math.prod(shape[cut:])


@op("Flatten", reshapes=True, shape=lambda x, *, axis: _flattened(x.shape_or(abs(axis) + 1), axis))
def flatten(xp: Namespace, x: Array, *, axis: int) -> Array:
    return xp.reshape(x, _flattened(x.shape, axis))


def _squeezed(x: Operand, axes: Operand | None) -> Shape:
    if axes and axes.size != 0:
        return tuple(x.shape[i] for i in sorted(x.beside(*axes.numbers)))
    if not all(isinstance(n, int) for n in x.shape):
        raise Unknown
    return tuple(n for n in x.shape if n != 1)


@op("Squeeze", host=[1], reshapes=True, shape=_squeezed)
def squeeze(xp: Namespace, x: Array, axes: Integers | None = None) -> Array:
    if axes is None or not integers(axes):
        return x.reshape([length for length in x.shape if length != 1])
    dropped = {axis_of(axis, x.ndim) for axis in integers(axes)}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise InputError(f"axes {integers(axes)} of {list(x.shape)} must have length 1")
    return x.reshape([length for i, length in enumerate(x.shape) if i not in dropped])


def _with_ones(shape: Sequence[Any], axes: list[int]) -> tuple[Any, ...]:
    lengths = list(shape)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        lengths.insert(axis, 1)
    return tuple(lengths)


@op("Unsqueeze", host=[1], reshapes=True, shape=lambda x, axes: _with_ones(x.shape, axes.numbers))
def unsqueeze(xp: Namespace, x: Array, axes: Integers) -> Array:
    return x.reshape(_with_ones(x.shape, integers(axes)))


def _transposed(x: Operand, *, perm: Sequence[int] | None) -> Shape:
    return x.shape[::-1] if perm is None else tuple(x.shape_or(len(perm))[i] for i in perm)


@op("Transpose", moves=[0], views=True, shape=_transposed, rows=any_axis)
def transpose(xp: Namespace, x: Array, *, perm: Integers | None) -> Array:
    if perm is None:
        return x.transpose([*range(x.ndim)][::-1])
    if sorted(perm) != list(range(x.ndim)):
        raise InputError(f"perm is {list(perm)}, expected an order of {x.ndim} axes")
    return x.transpose(perm)


@op("Expand", since=8, host=[1], generates=True, moves=[0], views=True)
@with_facts(
    shape=lambda x, shape: broadcast_shapes(x.shape, shape.values),
    rows=lambda x: [range(x.rank), SIZES],
)
def expand(xp: Namespace, x: Array, shape: np.ndarray) -> Array:
    target = allocatable(np.broadcast_shapes(x.shape, allocatable(integers(shape))))
    return x.reshape(target) if math.prod(target) == x.size else xp.broadcast_to(x, target)
