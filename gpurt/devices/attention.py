"""How attention turns products of queries and keys into weights, and the blocks that it works in.

Queries, keys and values are [batch, heads, tokens, width], with any strides. Keys and values may
have fewer heads than queries, and then each serves a run of neighbouring query heads.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gpurt.devices import Array, Namespace

Block = tuple[slice, slice, slice]  # of the batch, the query heads and the queries
# Linear attention's queries, keys, values, fades and rates: [batch, tokens, heads, width].
Tokens = tuple[Array, Array, Array, Array | None, Array | None]

_MIN_QUERIES = 64  # in a block; with fewer, the time goes on reading keys


class Blank(enum.IntEnum):
    """The queries whose weights are all zero, where a plain softmax would give NaN."""

    NONE = 0
    MASKED = 1  # those whose scores are all -inf
    ANY = 2


@dataclass(frozen=True)
class ScoreMod:
    """What befalls the products before the softmax, in this order. `score_mod.cuh` mirrors it."""

    scale: float
    softcap: float = 0.0
    choice: Array | None = None  # a score becomes `fill` unless this mask equals `keep_if`
    keep_if: bool = True
    fill: float = -math.inf
    bias: Array | None = None
    # Query i is at position i + offset, and sees so many keys on each side; -1 is no limit.
    offset: int = 0
    left: int = -1
    right: int = -1
    lengths: Array | None = None  # the keys in use in each sample; they add to `offset`
    blank: Blank = Blank.NONE

    def capped(self, xp: Namespace, products: Array) -> Array:
        scores = products * self.scale
        return xp.tanh(scores / self.softcap) * self.softcap if self.softcap > 0 else scores

    def masked(self, xp: Namespace, scores: Array) -> Array:
        number = scores.dtype.type
        if self.choice is not None:
            options = (scores, number(self.fill)) if self.keep_if else (number(self.fill), scores)
            scores = xp.where(self.choice, *options)
        if self.bias is not None:
            scores = scores + self.bias.astype(scores.dtype, copy=False)
        if self.left < 0 and self.right < 0 and self.lengths is None:
            return scores
        keys, positions = xp.arange(scores.shape[-1]), xp.arange(scores.shape[-2]) + self.offset
        positions, visible = positions[:, None], cast(Any, True)
        if self.lengths is not None:
            lengths = self.lengths.reshape(-1, 1, 1, 1)
            positions, visible = positions + lengths, keys < lengths
        if self.left >= 0:
            visible = visible & (keys >= positions - self.left)
        if self.right >= 0:
            visible = visible & (keys <= positions + self.right)
        return xp.where(visible, scores, number(-math.inf))

    def within(self, block: Block) -> ScoreMod:
        return replace(
            self,
            choice=_part(self.choice, block),
            bias=_part(self.bias, block),
            lengths=_part(self.lengths, block),
            offset=self.offset + block[2].start,
        )


def _part(x: Array | None, block: Block) -> Array | None:
    if x is None:
        return None
    return x[tuple(slice(None) if n == 1 else s for s, n in zip(block, x.shape, strict=False))]


def new_output(xp: Namespace, q: Array, v: Array) -> Array:
    """It lies token by token, so that joining its heads, which nearly always follows, is free."""
    batch, heads, queries, _ = q.shape
    return xp.empty((batch, queries, heads, v.shape[3]), q.dtype).transpose(0, 2, 1, 3)


def dot_products(xp: Namespace, q: Array, k: Array) -> Array:
    """Every query times every key, in float32 or better."""
    dtype = np.promote_types(q.dtype, np.float32)
    return _by_shared_heads(xp, q, k.swapaxes(2, 3), dtype)


def _by_shared_heads(xp: Namespace, a: Array, b: Array, dtype: np.dtype) -> Array:
    batch, heads, rows, depth = a.shape
    stacked = a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, depth)
    return xp.kernels.gemm.matmul(xp, stacked, b, dtype).reshape(batch, heads, rows, b.shape[3])


def in_blocks(
    xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod, out: Array, budget: int
) -> tuple[Callable[[int], None], int]:
    """A task that fills in one block of `out` from about `budget` scores, and the block count."""
    group = q.shape[1] // k.shape[1]
    per_query = group * k.shape[2]
    queries = min(max(budget // per_query, -(-_MIN_QUERIES // group)), q.shape[2])
    shared_heads = min(max(budget // (per_query * queries), 1), k.shape[1])
    samples = max(budget // (per_query * queries * shared_heads), 1)
    steps = zip(q.shape, (samples, shared_heads * group, queries), strict=False)
    cuts = [[slice(i, i + step) for i in range(0, length, step)] for length, step in steps]
    blocks: list[Block] = list(itertools.product(*cuts))

    def task(index: int) -> None:
        block = samples, heads, _ = blocks[index]
        shared = samples, slice(heads.start // group, heads.stop // group)
        scores = dot_products(xp, q[block], k[shared])
        weights = xp.kernels.attention.weigh(xp, scores, score_mod.within(block), v.dtype)
        out[block] = _by_shared_heads(xp, weights, v[shared], v.dtype)

    return task, len(blocks)
