"""Attention in blocks whose scores never leave the cache."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod, in_blocks, new_output
from gpurt.devices.cpu.softmax import softmax_in_place
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.cpu.support.jit import HAS_AVX512

_BLOCK = 1 << 16  # scores
_FEWEST_QUERIES, _MOST_PACKED = 6, 1 << 18
_TILED_SCORES = 1 << 12  # fewer would not repay compiling the loop


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
    out = new_output(xp, q, v)
    if score_mod.lengths is not None and (used := _common_length(score_mod.lengths)):
        k, v, score_mod = k[:, :, :used], v[:, :, :used], _over_first_keys(score_mod, used)
    q, k, v = (x.astype(np.promote_types(x.dtype, np.float32), copy=False) for x in (q, k, v))
    if HAS_AVX512 and out.dtype == np.float32 and _fits_tiles(q, v, score_mod):
        from gpurt.devices.cpu.support import tiled_attention

        tiled_attention.attend(xp, q, k, v, score_mod, out)
        return out
    with single_thread:
        xp.parallel(*in_blocks(xp, q, k, v, score_mod, out, _BLOCK))
    return out


def _common_length(lengths: Array) -> int:
    first, *others = set(lengths.tolist())
    return 0 if others else max(first, 0)


def _over_first_keys(score_mod: ScoreMod, count: int) -> ScoreMod:
    """The same rules without `lengths`, which the tiles do not take."""
    choice, bias = (x if x is None else x[..., :count] for x in (score_mod.choice, score_mod.bias))
    offset = score_mod.offset + count
    return replace(score_mod, choice=choice, bias=bias, lengths=None, offset=offset)


def _fits_tiles(q: Array, v: Array, score_mod: ScoreMod) -> bool:
    """Whether there are queries enough to repay packing a head, which then stays in the cache."""
    packed = v.shape[2] * (q.shape[3] + v.shape[3])
    plain = score_mod.softcap <= 0 and score_mod.lengths is None
    enough = q.shape[2] >= _FEWEST_QUERIES and math.prod(q.shape[:3]) * v.shape[2] >= _TILED_SCORES
    return plain and enough and packed <= _MOST_PACKED


def weigh(xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
    weights = np.ascontiguousarray(score_mod.masked(xp, score_mod.capped(xp, products)))
    rows = weights.reshape(-1, weights.shape[3])
    if score_mod.blank == Blank.MASKED:
        blank = rows.max(1) == -np.inf
    softmax_in_place(rows)
    if score_mod.blank:
        rows[blank if score_mod.blank == Blank.MASKED else np.isnan(rows[:, 0])] = 0
    return weights.astype(dtype, copy=False)
