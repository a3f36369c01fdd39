"""Grow or crop a tensor at its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace, orders
from gpurt.devices.cpu.support.tape import fixed
from gpurt.errors import InputError
from gpurt.ops.axes import Integers, allocatable, axes_of, cut, integers, lengths_of
from gpurt.ops.facts import Operand, Rows
from gpurt.ops.registry import op, with_facts
from gpurt.types import Shape

Margins = Sequence[tuple[int, int]]  # before and after, for each axis; a negative one crops


def _margins(rank: int, amounts: list[Any], axes: Integers | None) -> list[tuple[Any, Any]]:
    chosen = axes_of(range(rank) if axes is None else axes, rank)
    if len(amounts) != 2 * len(chosen):
        raise InputError(f"pads has {len(amounts)} values, expected {2 * len(chosen)}")
    given = {axis: (amounts[i], amounts[len(chosen) + i]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def _padded(x: Operand, pads: Operand, _: Any, axes: Operand | None) -> Shape:
    margins = _margins(x.rank, pads.values, axes.numbers if axes else None)
    return tuple(n + sum(margin) for n, margin in zip(x.shape, margins, strict=True))


def _unpadded(x: Operand, pads: Operand, _: Any, axes: Operand | None) -> Rows:
    margins = _margins(x.rank, pads.values, axes.numbers if axes else None)
    return [[i for i, margin in enumerate(margins) if margin == (0, 0)]]


_FACTS = {"generates": True, "exact": True, "taped": True, "shape": _padded, "rows": _unpadded}


@op("Pad", since=11, host=[1, 3], **_FACTS)
def pad(
    xp: Namespace,
    x: Array,
    pads: Integers,
    value: Array | None = None,
    axes: Integers | None = None,
    *,
    mode: str,
) -> Array:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise InputError(f"mode is '{mode}', expected 'constant', 'edge', 'reflect' or 'wrap'")
    margins = _margins(x.ndim, integers(pads), axes)
    shape = allocatable([n + sum(margin) for n, margin in zip(x.shape, margins, strict=True)])

    kept = cut(x, map(_remainder, x.shape, margins))
    if kept.shape == shape:
        return kept
    if 0 in shape:
        return xp.empty(shape, x.dtype)
    if mode == "constant":
        return _on_background(xp, kept, shape, margins, value)
    if not kept.size:
        raise InputError(f"mode '{mode}' has no elements to repeat")
    if last := orders.is_channels_last(kept):
        kept = orders.to_last(kept)
    for axis, (before, _) in enumerate(margins):
        place = orders.last_axis(axis, x.ndim) if last else axis
        if kept.shape[place] != shape[axis]:
            positions = np.arange(shape[axis]) - max(before, 0)
            sources = xp.upload(fixed(_folded(positions, kept.shape[place], mode)))
            kept = xp.kernels.gather.take(xp, kept, sources, place)
    return orders.from_last(kept) if last else kept


@op("Pad", since=2, **_FACTS)
def pad_2(xp: Namespace, x: Array, *, pads: Integers, mode: str, value: float) -> Array:
    scalar = xp.upload(fixed(np.array(value, x.dtype))) if value else None
    return pad(xp, x, pads, scalar, mode=mode)


def _remainder(length: int, margin: tuple[int, int]) -> slice:
    """What is left of an axis after cropping."""
    return slice(min(max(-margin[0], 0), length), max(length + margin[1], 0))


def _on_background(
    xp: Namespace, x: Array, shape: Sequence[int], margins: Margins, value: Array | None
) -> Array:
    if value is None or not value.size:
        value = None
    elif value.size == 1:
        value = value.reshape(())
    else:
        raise InputError(f"constant_value has shape {list(value.shape)}, expected one element")
    starts = [max(before, 0) for before, _ in margins]
    place = tuple(slice(i, i + n) for i, n in zip(starts, x.shape, strict=True))
    return xp.kernels.copy.pad(xp, x, shape, place, value)


def _folded(positions: np.ndarray, length: int, mode: str) -> np.ndarray:
    """The element of an axis that stands at each position, inside the axis or beyond it."""
    if mode == "wrap":
        return positions % length
    if mode == "edge" or length == 1:
        return positions.clip(0, length - 1)
    last = length - 1
    return last - abs(positions % (2 * last) - last)


def _centred(x: Operand, shape: Operand, *, axes: Sequence[int] | None) -> Shape:
    lengths = dict(zip(axes_of(axes or range(x.rank), x.rank), shape.values, strict=True))
    return tuple(lengths.get(i, n) for i, n in enumerate(x.shape))


@op("CenterCropPad", since=18, host=[1], generates=True, exact=True)
@with_facts(shape=_centred, rows=lambda x, *, axes: [x.beside(*axes)] if axes else [])
def center_crop_pad(xp: Namespace, x: Array, shape: np.ndarray, *, axes: Integers | None) -> Array:
    chosen = axes_of(range(x.ndim) if axes is None else axes, x.ndim)
    lengths = lengths_of(shape, "shape")
    if len(lengths) != len(chosen):
        raise InputError(f"shape has {len(lengths)} lengths, expected {len(chosen)}")
    growth = [length - x.shape[axis] for axis, length in zip(chosen, lengths, strict=True)]
    before = [n // 2 if n > 0 else -(-n // 2) for n in growth]
    after = [n - first for n, first in zip(growth, before, strict=True)]
    return pad(xp, x, before + after, None, chosen, mode="constant")
