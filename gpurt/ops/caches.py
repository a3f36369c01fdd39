"""Attention over a cache of keys and values whose samples differ in length.

The cache either grows with each step, or is a buffer with room to spare. `total` is the length of
its longest sample. A step whose tokens are all that there are is the *prompt*: it starts at
position 0, and may be padded on the right. Any other step ends at each sample's own length.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod
from gpurt.errors import InputError
from gpurt.graph import INTERNAL
from gpurt.ops.attention import attend, check_heads, join_heads
from gpurt.ops.axes import allocatable, check_shape, resized, single
from gpurt.ops.facts import Operand, Rows, batched
from gpurt.ops.multi_head import fitting_bias, scale_for
from gpurt.ops.registry import op, with_facts
from gpurt.symbols import maximum
from gpurt.types import Shape


def _places_shapes(last: Operand, _: Any, tokens: Operand) -> list[Shape]:
    return [(last.size,), (last.size,), (last.size, tokens.values[0])]


@op("TokenPlaces", domain=INTERNAL, host=[1, 2], generates=True, shape=_places_shapes)
@with_facts(rows=lambda last, total, tokens, ids: [] if ids else [[0]])
def token_places(
    xp: Namespace, last: Array, total: np.ndarray, tokens: np.ndarray, ids: Array | None
) -> tuple[Array, Array, Array]:
    """Each sample's length, where its new tokens end in the cache, and their positions."""
    longest, count = single(total, "total_sequence_length"), tokens.item()
    if longest < count:
        raise InputError(f"total_sequence_length is {longest}, expected at least {count}")
    lengths = last.reshape(-1).astype(np.int64) + 1
    least = min(count, 1) if longest == count else count
    message = "seqlens_k does not go with total_sequence_length and the number of new tokens"
    xp.require((lengths >= least) & (lengths <= longest), message)
    ends = xp.full(len(lengths), count, np.int64) if longest == count else lengths
    positions = ends[:, None] + xp.upload(np.arange(-count, 0))
    if ids is not None:
        if ids.ndim != 2 or len(ids) != len(lengths) or ids.shape[1] < count:
            expected = list(positions.shape)
            raise InputError(f"position_ids has shape {list(ids.shape)}, expected {expected}")
        # Of a prompt's positions, only the very first is read.
        positions = positions + ids[:1, :1] if longest == count else ids[:, :count].astype(np.int64)
    return lengths, ends, positions


def _cache_shape(new: Operand, past: Operand | None, _: Any, total: Operand) -> Shape:
    return resized(new.shape, 2, maximum(total.values[0], past.shape[2] if past else 0))


@op("Append", domain=INTERNAL, host=[3, 4], generates=True, shape=_cache_shape)
@with_facts(rows=lambda new, past, ends: batched(new, past, ends))
def append(
    xp: Namespace,
    new: Array,
    past: Array | None,
    ends: Array,
    total: np.ndarray,
    queries: np.ndarray,
) -> Array:
    """A layer that reads another's cache has nothing new to add to it."""
    if new.shape[2] not in (0, queries.item()):
        raise InputError(f"it has {new.shape[2]} new keys or values for {queries.item()} queries")
    past = new[:, :, :0] if past is None else past
    check_shape("the past", past, resized(new.shape, 2, past.shape[2]))
    check_shape("seqlens_k", ends, new.shape[:1])
    shape = allocatable(resized(new.shape, 2, max(total.item(), past.shape[2])))
    return xp.kernels.copy.append(xp, past, new, ends, shape[2])


def _rows(q: Operand, k: Operand, v: Operand, bias: Operand | None, lengths: Operand) -> Rows:
    return batched(q, k, v, bias if bias and bias.shape[0] != 1 else None, lengths)


@op("CacheAttention", domain=INTERNAL, host=[5], rows=_rows)
@with_facts(shape=lambda q, k, v: (q.shape[0], q.shape[2], q.shape[1] * v.shape[3]))
def cache_attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    lengths: Array,
    total: np.ndarray,
    *,
    scale: float,
    softcap: float,
    causal: int,
    window: int,
) -> Array:
    """A query sees at most `window` keys, counting its own."""
    check_heads(q, k, v)
    queries, keys = q.shape[2], total.item()
    score_mod = ScoreMod(
        scale=scale_for(q, scale),
        softcap=softcap,
        bias=fitting_bias(bias, q, keys),
        left=min(window, keys) - 1 if window > 0 else -1,
        right=0 if causal and queries > 1 else -1,  # a lone query is the last
        blank=Blank.MASKED,
    )
    if queries == keys:
        unpadded = xp.upload(np.arange(keys)) < lengths.reshape(-1, 1, 1, 1)
        score_mod = replace(score_mod, choice=unpadded)
    else:
        score_mod = replace(score_mod, lengths=lengths, offset=-queries)
    return join_heads(attend(xp, q, k[:, :, :keys], v[:, :, :keys], score_mod))
