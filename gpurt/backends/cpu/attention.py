"""Attention in blocks whose scores never leave the cache."""

from __future__ import annotations

import math

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cpu.blas import single_thread
from gpurt.backends.cpu.jit import HAS_AVX512
from gpurt.backends.cpu.rows import real
from gpurt.backends.cpu.softmax import softmax_in_place
from gpurt.backends.scoring import Blank, Scoring, in_blocks, new_output

_BLOCK = 1 << 16  # scores
_FEWEST_QUERIES, _MOST_PACKED = 6, 1 << 18
_TILED_SCORES = 1 << 12  # fewer would not repay compiling the loop


def attend(xp: Namespace, q: Array, k: Array, v: Array, scoring: Scoring) -> Array:
    """The weighted values for each query. The arrays have one dtype, and none is empty."""
    out = new_output(xp, q, v)
    q, k, v = (x.astype(real(x.dtype), copy=False) for x in (q, k, v))
    if HAS_AVX512 and out.dtype == np.float32 and _fits_tiles(q, v, scoring):
        from gpurt.backends.cpu import tiled_attention  # importing it compiles it

        tiled_attention.attend(xp, q, k, v, scoring, out)
        return out
    with single_thread:
        xp.parallel(*in_blocks(xp, q, k, v, scoring, out, _BLOCK))
    return out


def _fits_tiles(q: Array, v: Array, scoring: Scoring) -> bool:
    """Whether there are queries enough to repay packing a head, which then stays in the cache."""
    packed = v.shape[2] * (q.shape[3] + v.shape[3])
    plain = scoring.softcap <= 0 and scoring.lengths is None
    enough = q.shape[2] >= _FEWEST_QUERIES and math.prod(q.shape[:3]) * v.shape[2] >= _TILED_SCORES
    return plain and enough and packed <= _MOST_PACKED


def weigh(xp: Namespace, products: Array, scoring: Scoring, dtype: np.dtype) -> Array:
    """The weights that follow from products of queries and keys."""
    weights = np.ascontiguousarray(scoring.masked(xp, scoring.capped(xp, products)))
    rows = weights.reshape(-1, weights.shape[3])
    if scoring.blank == Blank.MASKED:
        blank = rows.max(1) == -np.inf
    softmax_in_place(rows)
    if scoring.blank:
        rows[blank if scoring.blank == Blank.MASKED else np.isnan(rows[:, 0])] = 0
    return weights.astype(dtype, copy=False)
