"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.formula import Term, evaluate
from gpurt.errors import InputError
from gpurt.ops.attention import split_heads
from gpurt.ops.axes import fits
from gpurt.ops.facts import Operand, Rows, batched, same_shape
from gpurt.ops.registry import op
from gpurt.ops.rules import widened


def _rows(x: Operand, cos: Operand, sin: Operand, positions: Operand | None) -> Rows:
    others = [None, None, positions] if positions else [cos, sin]
    return batched(x, *(y if y and y.shape[0] != 1 else None for y in others))


@op("RotaryEmbedding", since=23, shape=same_shape, rows=_rows)
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Array:
    heads = (x if x.ndim == 4 else split_heads(x, num_heads)).transpose(0, 2, 1, 3)
    *outer, width = heads.shape
    turned = rotary_embedding_dim or width
    if turned % 2 or not 0 <= turned <= width:
        raise InputError(f"cannot rotate {turned} of a head's {width} elements in pairs")
    if positions is not None:
        cos, sin = (xp.kernels.gather.take(xp, table, positions, 0) for table in (cos, sin))
    expected = [*outer[:2], turned // 2]
    for table in (cos, sin):
        if table.ndim != 3 or table.shape[2] != turned // 2 or not fits(table, expected):
            raise InputError(f"the angles have shape {list(table.shape)}, expected {expected}")

    # The two members of a pair get an axis of their own, so that a reversed view swaps them.
    axis, halves = (4, (turned // 2, 2)) if interleaved else (3, (2, turned // 2))
    pairs = heads[..., :turned].reshape(*outer, *halves)
    cos, sin = (xp.expand_dims(table, (2, axis)) for table in (cos, sin))
    signs = xp.upload(np.array([-1, 1], x.dtype).reshape((2,) if interleaved else (2, 1)))
    y = evaluate(xp, _rotated, pairs, xp.flip(pairs, axis), cos, sin, signs).reshape(*outer, turned)
    if turned < width:
        y = xp.kernels.copy.concatenate(xp, [y, heads[..., turned:]], 3)
    return y.transpose(0, 2, 1, 3) if x.ndim == 4 else y.reshape(x.shape)


def _rotated(*terms: Term) -> Term:
    own, partner, cos, sin, sign = map(widened, terms)
    return (own * cos + partner * (sin * sign)).astype(terms[0].dtype)
