"""Attention in blocks whose scores never leave the cache."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod, in_blocks, new_output
from gpurt.devices.cpu.softmax import softmax
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.blas import single_thread
from gpurt.devices.cpu.support.emit.attention_loops import LANES, WIDEST, many_queries, one_query
from gpurt.devices.cpu.support.emit.kernel import launch, strides_of
from gpurt.devices.cpu.support.emit.scores import FAR, Rules, Strided
from gpurt.devices.formula import astype

_BLOCK = 1 << 16  # scores


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
    dtype, wide = q.dtype, np.promote_types(q.dtype, np.float32)
    q, k, v = (astype(xp, x, wide) for x in (q, k, v))
    if wide == np.float32 and 0 < q.shape[3] <= WIDEST and v.shape[3] <= WIDEST:
        out = _in_one_loop(xp, q, k, v, score_mod)
    else:
        out = new_output(xp, q, v)
        with single_thread:  # and off the tape
            tape.onto(None, xp.parallel, *in_blocks(xp, q, k, v, score_mod, out, _BLOCK))
    return astype(xp, out, dtype)


def _in_one_loop(xp: Namespace, q: Array, k: Array, v: Array, how: ScoreMod) -> Array:
    (samples, heads, queries, depth), (keys, width) = q.shape, v.shape[2:]
    out = tape.empty((samples, queries, heads, width), np.float32).transpose(0, 2, 1, 3)
    arrays = tuple(_strided(xp, x) for x in (q, k, v, out))
    alone = queries <= LANES // 4 and all(strides[3] == 1 for _, strides in arrays)

    def mask(x: Array | None, dtype: type) -> Strided | None:
        if x is None:
            return None
        if any(n not in (1, m) for n, m in zip(x.shape, (*q.shape[:3], keys), strict=True)):
            raise ValueError(f"a mask of shape {list(x.shape)} does not fit the scores")
        x = astype(xp, x, dtype)
        if alone:
            return _strided(xp, layouts.contiguous(xp, x, (*x.shape[:3], keys)))
        x = layouts.contiguous(xp, x.swapaxes(2, 3))
        by_sample, by_head, by_key, by_query = strides_of(x)
        return x, (by_sample, by_head, by_query or None, by_key)

    rules = Rules(
        *(heads, heads // k.shape[1], queries, keys, float(how.scale)),
        softcap=float(how.softcap) if how.softcap > 0 else None,
        choice=mask(how.choice, bool),
        keep_if=int(how.keep_if),
        fill=float(how.fill),
        bias=mask(how.bias, np.float32),
        offset=int(how.offset),
        left=FAR * 2 if how.left < 0 else min(int(how.left), FAR * 2),
        right=FAR * 2 if how.right < 0 else min(int(how.right), FAR * 2),
        lengths=None if how.lengths is None else layouts.contiguous(xp, how.lengths, (samples,)),
        blank=how.blank.value,
    )
    if alone:
        pieces, cycles = math.prod(q.shape[:3]), keys * (8 + (depth + width) // 4)
        launch(xp, one_query, pieces, cycles, arrays, rules, depth=depth, width=width)
        return out
    vectors = 1 + (queries > LANES)
    sizes = depth, width, (blocks := -(-queries // (vectors * LANES)))
    launch(
        *(xp, many_queries, samples * heads * blocks, keys * vectors * (16 + (depth + width) // 2)),
        *(arrays, sizes, rules),
        vectors=vectors,
        windowed=max(how.left, how.right) >= 0,
    )
    return out


def _strided(xp: Namespace, x: Array) -> Strided:
    x = x if x.flags.aligned else layouts.contiguous(xp, x)
    return x, strides_of(x)


def weigh(xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
    scores = score_mod.masked(xp, score_mod.capped(xp, products))
    rows = scores.reshape(-1, scores.shape[3])
    weights = tape.onto(None, softmax, xp, rows[:, :, None])[:, :, 0]
    if score_mod.blank:
        is_masked = score_mod.blank == Blank.MASKED
        weights[rows.max(1) == -np.inf if is_masked else np.isnan(weights[:, 0])] = 0
    return weights.reshape(scores.shape).astype(dtype, copy=False)
