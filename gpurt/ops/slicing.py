"""Cut tensors into views, and join them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import Integers, along, axes_of, axis_of, cut, integers, lengths_of, resized
from gpurt.ops.registry import op
from gpurt.types import Type


@op("Concat", since=4, exact=True)
def concat(xp: Namespace, *parts: Array, axis: int) -> Array:
    axis = axis_of(axis, parts[0].ndim)
    if any(part.ndim != parts[0].ndim for part in parts):
        raise InputError(f"its inputs have ranks {[part.ndim for part in parts]}")
    # Exporters start a cache as an empty tensor of any shape, so such parts are not checked.
    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    first = filled[0].shape
    for shape in {part.shape for part in filled}:
        if resized(shape, axis) != resized(first, axis):
            raise InputError(f"cannot join {list(first)} and {list(shape)} on axis {axis}")
    return filled[0] if len(filled) == 1 else xp.kernels.copy.concatenate(xp, filled, axis)


@op("Slice", since=10, host=[1, 2, 3, 4], exact=True)
def slice_(
    xp: Namespace,
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    starts, ends = integers(starts), integers(ends)
    axes = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InputError("starts, ends, axes and steps must have the same length")
    if 0 in steps:
        raise InputError("a step is 0")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        key[axis] = _clamped(start, end, step, x.shape[axis])
    return cut(x, key)


def _clamped(start: int, end: int, step: int, length: int) -> slice:
    """Python's slice, but a backward one that starts before the axis still takes element 0."""
    picked = range(length)[max(start, -length) : end : step]
    if len(picked) < 2:  # a huge step would overflow the stride
        return slice(picked[0], picked[0] + 1) if picked else slice(0)
    return slice(picked.start, picked.stop if picked.stop >= 0 else None, step)


@op("Slice", exact=True)
def slice_1(
    xp: Namespace, x: Array, *, starts: Integers, ends: Integers, axes: Integers | None
) -> Array:
    return slice_(xp, x, starts, ends, axes)


def pieces(x: Array, axis: int, lengths: Integers) -> list[Array]:
    """Views of consecutive stretches of an axis, which they must cover."""
    lengths = lengths_of(lengths, "split")
    if sum(lengths) != x.shape[axis]:
        raise InputError(f"split is {lengths}, expected lengths that add up to {x.shape[axis]}")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[along(axis, slice(start, end))] for start, end in bounds]


@op("Split", since=13, host=[1], exact=True)
def split_(
    xp: Namespace,
    x: Array,
    split: Integers | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    out_types: Sequence[Type | None],
) -> tuple[Array, ...]:
    axis, count = axis_of(axis, x.ndim), len(out_types)
    length = x.shape[axis]
    if split is None or not np.size(split):
        if length % count and num_outputs is None:
            raise InputError(f"cannot split a length of {length} into {count} equal parts")
        each = -(-length // count)
        split = [min(each, max(length - i * each, 0)) for i in range(count)]
    if np.size(split) != count:
        raise InputError(f"split has {np.size(split)} lengths, but it has {count} outputs")
    return tuple(pieces(x, axis, split))


@op("Split", since=2, exact=True)
def split_2(
    xp: Namespace, x: Array, *, axis: int, split: Integers | None, out_types: Sequence[Type | None]
) -> tuple[Array, ...]:
    return split_(xp, x, split, axis=axis, out_types=out_types)
