"""Attention in blocks whose scores never leave the cache."""

from __future__ import annotations

import numpy as np

from gpurt.backends import Array, Namespace
from gpurt.backends.cpu.blas import single_thread
from gpurt.backends.cpu.rows import real
from gpurt.backends.cpu.softmax import softmax_in_place
from gpurt.backends.scoring import Blank, Scoring, in_blocks, new_output

_BLOCK = 1 << 16  # scores


def attend(xp: Namespace, q: Array, k: Array, v: Array, scoring: Scoring) -> Array:
    """The weighted values for each query. The arrays have one dtype, and none is empty."""
    out = new_output(xp, q, v)
    q, k, v = (x.astype(real(x.dtype), copy=False) for x in (q, k, v))
    with single_thread:
        xp.parallel(*in_blocks(xp, q, k, v, scoring, out, _BLOCK))
    return out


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
