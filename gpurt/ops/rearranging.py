"""Repeat, mask and shuffle a tensor's elements by fixed patterns."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError
from gpurt.ops.axes import allocatable, lengths_of, single
from gpurt.ops.facts import SIZES, Operand, Rows, first_axis, same_shape
from gpurt.ops.fills import blank
from gpurt.ops.registry import op
from gpurt.types import Shape

# Where depth's three axes and the height and width go in [N, C, H, row in block, W, column].
_TO_SPACE = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}


def _tiled(x: Operand, repeats: Operand) -> Shape:
    return tuple(n * count for n, count in zip(x.shape, repeats.values, strict=True))


def _untiled(x: Operand, repeats: Operand) -> Rows:
    return [[i for i, count in enumerate(repeats.values) if count == 1], SIZES]


@op("Tile", since=6, host=[1], generates=True, moves=[0], shape=_tiled, rows=_untiled)
def tile(xp: Namespace, x: Array, repeats: np.ndarray) -> Array:
    counts = lengths_of(repeats, "repeats")
    if len(counts) != x.ndim:
        raise InputError(f"repeats has {len(counts)} values, expected {x.ndim}")
    pairs = list(zip(counts, x.shape, strict=True))
    shape = allocatable([count * length for count, length in pairs])
    if 0 in shape:
        return xp.empty(shape, x.dtype)
    if shape == x.shape:
        return x
    spaced = x.reshape([n for length in x.shape for n in (1, length)])
    return xp.broadcast_to(spaced, [n for pair in pairs for n in pair]).reshape(shape)


@op("Trilu", since=14, host=[1], exact=True, shape=same_shape, rows=lambda x: [x.beside(-2, -1)])
def trilu(xp: Namespace, x: Array, k: np.ndarray | None = None, *, upper: int) -> Array:
    if x.ndim < 2:
        raise InputError(f"its input has shape {list(x.shape)}, expected a matrix or more")
    rows, columns = x.shape[-2:]
    offset = 0 if k is None else min(max(single(k, "k"), -rows), columns)
    diagonal, column = xp.arange(offset, offset + rows)[:, None], xp.arange(columns)
    return xp.where(column >= diagonal if upper else column <= diagonal, x, blank(xp, (), x.dtype))


def _spread(x: Operand, *, blocksize: int) -> Shape:
    batch, depth, height, width = x.shape_or(4)
    return batch, depth // blocksize**2, height * blocksize, width * blocksize


def _stacked(x: Operand, *, blocksize: int) -> Shape:
    batch, depth, height, width = x.shape_or(4)
    return batch, depth * blocksize**2, height // blocksize, width // blocksize


@op("DepthToSpace", exact=True, shape=_spread, rows=first_axis)
def depth_to_space(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order, size = _block_order(x, blocksize, mode), blocksize
    batch, depth, height, width = x.shape
    channels, rest = divmod(depth, size * size)
    if rest:
        raise InputError(f"{depth} channels do not make whole blocks of {size} by {size}")
    parts = (size, size, channels) if mode == "DCR" else (channels, size, size)
    blocks = x.reshape(batch, *parts, height, width).transpose(order)
    return blocks.reshape(batch, channels, height * size, width * size)


@op("SpaceToDepth", exact=True, shape=_stacked, rows=first_axis)
def space_to_depth(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order, size = _block_order(x, blocksize, mode), blocksize
    batch, channels, height, width = x.shape
    if height % size or width % size:
        raise InputError(f"{height} by {width} does not divide into blocks of {size} by {size}")
    height, width = height // size, width // size
    blocks = x.reshape(batch, channels, height, size, width, size)
    blocks = blocks.transpose([order.index(axis) for axis in range(6)])
    return blocks.reshape(batch, channels * size * size, height, width)


def _block_order(x: Array, size: int, mode: str) -> tuple[int, ...]:
    if x.ndim != 4:
        raise InputError(f"its input has shape {list(x.shape)}, expected [N, C, H, W]")
    if size < 1 or mode not in _TO_SPACE:
        raise InputError("expected a positive blocksize, and mode 'DCR' or 'CRD'")
    return _TO_SPACE[mode]
