"""Attention as two products with a softmax between them."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod, in_blocks, new_output
from gpurt.devices.plain.softmax import softmax

_BLOCK = 1 << 18  # scores


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
    out, wide = new_output(xp, q, v), np.promote_types(q.dtype, np.float32)
    xp.parallel(*in_blocks(xp, q, k, v.astype(wide, copy=False), score_mod, out, _BLOCK))
    return out


def weigh(xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
    scores = score_mod.masked(xp, score_mod.capped(xp, products))
    weights = softmax(xp, scores.reshape(-1, scores.shape[3], 1)).reshape(scores.shape)
    if score_mod.blank:
        is_blank = scores == -np.inf if score_mod.blank == Blank.MASKED else np.isnan(weights)
        weights[is_blank.all(axis=3)] = 0
    return weights.astype(dtype, copy=False)
