"""Attention in one kernel that never stores the scores; `attention.cuh` has the method.

Only float64 and very wide heads go in blocks through cuBLAS.
"""

from __future__ import annotations

import functools
import math
import struct
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import ScoreMod, in_blocks, new_output
from gpurt.devices.cuda.support.launch import BLOCK, c_type, capability, kernel, multiprocessors
from gpurt.devices.cuda.support.rows import launch_rows

_THREADS, _CHUNK = 128, 16  # as in attention.cuh
_BLOCK = 1 << 25  # scores held at once on the way through cuBLAS
_FEW_ROWS = 4  # of float32; tensor cores do better with any more than one
_SHORT, _STEP = 128, 64  # keys: too few to split, and the least that is worth a block
_MOST_SPLITS = 64  # more would make merging slow

_SCORE_MOD = struct.Struct("Q4q Q4q Q5q 3d")
_ATTENTION = struct.Struct("Q4q Q4q Q4q 2Q q 6I")  # without the ScoreMod at its end
_SCORE_MOD_BYTES = np.dtype(f"V{_SCORE_MOD.size}")
_ATTENTION_BYTES = np.dtype(f"V{_ATTENTION.size + _SCORE_MOD.size}")
_NO_MASK = (0,) * 5


class _Launch(NamedTuple):
    kernel: Any
    merge: Any
    blocks: int
    most_splits: int


def attend(
    xp: Namespace, q: cupy.ndarray, k: cupy.ndarray, v: cupy.ndarray, score_mod: ScoreMod
) -> Array:
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = q.shape, v.shape
    views = q.data.ptr, *q.strides, k.data.ptr, *k.strides, v.data.ptr, *v.strides
    size = q.itemsize
    starts = *views[:4], *views[5:9], *views[10:14], width * size, value_width * size
    aligned = views[4::5] == (size,) * 3 and math.gcd(_CHUNK, *starts) == _CHUNK
    form = q.dtype, q.shape, key_heads, value_width, aligned
    launch = _choose(q.data.device_id, *form, xp.allow_tf32)
    if launch is None:
        out = new_output(xp, q, v)
        task, count = in_blocks(xp, q, k, v, score_mod, out, _BLOCK)
        for index in range(count):
            task(index)
        return out

    splits = 1 if keys <= _SHORT else min(-(-keys // _STEP), launch.most_splits)
    out = cupy.ndarray((batch, queries, heads, value_width), q.dtype)  # as `new_output` lays it
    parts = out
    if splits > 1:
        parts = cupy.ndarray((batch * queries * heads, splits, value_width + 2), np.float32)
    sizes = keys, key_heads, heads // key_heads, queries, width, value_width, splits
    rules, _arrays = _packed(score_mod, q.dtype)
    problem = _ATTENTION.pack(*views, out.data.ptr, parts.data.ptr, *sizes) + rules
    argument = np.ndarray(1, _ATTENTION_BYTES, problem)
    launch.kernel((launch.blocks, splits), (_THREADS,), (argument,))
    if splits > 1:
        launch.merge((-(-out.size // BLOCK),), (BLOCK,), (np.int64(out.size), argument))
    return out.swapaxes(1, 2)


def weigh(xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
    batch, heads, queries, keys = products.shape
    weights = cupy.empty(products.shape, dtype)
    rules, _arrays = _packed(score_mod, dtype)
    given = cupy.ascontiguousarray(products), np.ndarray(1, _SCORE_MOD_BYTES, rules)
    arguments = np.int64(heads), np.int64(queries), *given, weights
    name = f"weigh<{c_type(dtype)}>"
    launch_rows("attention.cu", name, batch * heads * queries, keys, *arguments)
    return weights


@functools.lru_cache(1024)
def _choose(
    device: int,  # each has kernels of its own
    dtype: np.dtype,
    shape: tuple[int, ...],
    key_heads: int,
    value_width: int,
    aligned: bool,
    allow_tf32: bool,
) -> _Launch | None:
    """The kernel for queries of this shape, however many keys there are."""
    batch, heads, queries, width = shape
    width, rows = max(width, value_width), heads // key_heads * queries
    if dtype == np.float64 or width > 256 or batch * heads * queries >= 2**31:
        return None
    padded = max(32, 1 << (width - 1).bit_length())
    if rows <= (1 if dtype.itemsize == 2 else _FEW_ROWS):
        file, name, tile = "attention_stream.cu", "streaming", rows
    elif width * dtype.itemsize > 512:
        return None
    elif dtype.itemsize == 2 or (allow_tf32 and capability() >= 80):
        file, name, tile = "attention_mma.cu", "on_tensor_cores", 64
        padded = 96 if 64 < width <= 96 else padded
    else:
        file, name, tile = "attention_tiles.cu", "in_tiles", 64 if padded < 128 else 32
        if rows <= tile // 2 or batch * key_heads * -(-rows // tile) < multiprocessors():
            tile = 16  # more and smaller blocks, for the sake of latency
    blocks = batch * key_heads * -(-rows // tile)
    # Few rows only wait for memory, which more blocks hide. With many, the parts are dear to merge.
    wanted = multiprocessors() * (3 if rows <= 16 else 1)
    splits = min(wanted // blocks or 1, _MOST_SPLITS)
    main = kernel(file, f"{name}<{c_type(dtype)}, {padded}, {tile}, {str(aligned).lower()}>")
    return _Launch(main, kernel("attention.cu", f"merge<{c_type(dtype)}>"), blocks, splits)


def _packed(mod: ScoreMod, dtype: np.dtype) -> tuple[bytes, object]:
    """The kernel's `ScoreMod`, and the arrays that it points to, to be held until the launch."""
    choice, bias, lengths = mod.choice, mod.bias, mod.lengths
    if bias is not None and bias.dtype != dtype:
        bias = bias.astype(dtype)
    lengths = None if lengths is None else cupy.ascontiguousarray(lengths)
    packed = _SCORE_MOD.pack(
        *(_NO_MASK if choice is None else _view(choice)),
        *(_NO_MASK if bias is None else _view(bias)),
        *(0 if lengths is None else lengths.data.ptr, mod.offset, mod.left, mod.right),
        *(mod.keep_if, mod.blank, mod.scale, mod.softcap, mod.fill),
    )
    return packed, (bias, lengths)


def _view(mask: cupy.ndarray) -> tuple[int, ...]:
    (batch, heads, queries, keys), (a, b, c, d) = mask.shape, mask.strides
    return mask.data.ptr, a * (batch > 1), b * (heads > 1), c * (queries > 1), d * (keys > 1)
