"""onnxruntime's MultiHeadAttention, in which all of its attention over padded batches ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod
from gpurt.errors import InputError, ModelError, UnsupportedError
from gpurt.graph import INTERNAL
from gpurt.ops.attention import (
    attend,
    attention_rows,
    check_heads,
    join_heads,
    scores_at_stage,
    shape_by_heads,
    split_heads,
)
from gpurt.ops.axes import fits
from gpurt.ops.builder import Builder
from gpurt.ops.facts import Operand
from gpurt.ops.formals import (
    INDEX,
    MICROSOFT,
    REAL,
    UNSUPPORTED,
    check_positive,
    check_together,
    checked,
    optional,
    required,
)
from gpurt.ops.phrases import heads_first, integers, length, plus, unstack
from gpurt.ops.registry import op
from gpurt.types import Shape

_MASKED = 2  # the stage at which onnxruntime gives the scores


class Heads(NamedTuple):
    """Each is [batch, tokens, heads * width], or else [batch, heads, tokens, width]."""

    q: str
    k: str
    v: str


def attend_to(
    builder: Builder,
    heads: Heads,
    mask: str,
    bias: str,
    past: Sequence[str],
    outputs: int = 3,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[str, ...]:
    """The result, all the keys, all the values and the scores, or the first few of these."""
    check_positive(num_heads=num_heads)
    if mask:
        sizes, dtype = _sizes(builder, heads, mask, past), builder.tensor(heads.q).dtype
        mask = builder.emit("KeyMask", [mask, sizes], dtype, fill=mask_filter_value, dtype=dtype)
        bias = plus(builder, mask, bias)
    rules = {"heads": num_heads, "scale": scale, "causal": unidirectional == 1}
    return builder.emit_many("HeadAttention", [*heads, bias, *past], [None] * outputs, **rules)


def _sizes(builder: Builder, heads: Heads, mask: str, past: Sequence[str]) -> str:
    """The numbers of rows, queries and keys."""
    if builder.tensor(mask).rank in (2, 3):  # it can then serve every layer, whatever its past
        keys = length(builder, mask, -1)
    else:
        earlier = length(builder, past[0], -2) if any(past) else ""
        keys = plus(builder, length(builder, heads.k, -2), earlier)
    lengths = [length(builder, heads.q, 0), length(builder, heads.q, -2), keys]
    return builder.emit("Concat", lengths, axis=0)


@op("MultiHeadAttention", domain=MICROSOFT, lowering=True, forwards=[attend_to])
def multi_head_attention(builder: Builder, *inputs: str, **attributes: Any) -> tuple[str, ...]:
    q, k, v, bias, mask, score_bias, *past, _, _ = checked(
        builder,
        inputs,
        query=required(REAL, 3, 5),
        key=optional(REAL, 3, 4, 5),
        value=optional(REAL, 3, 4),
        bias=optional(REAL, 1),
        key_padding_mask=optional(INDEX, 1, 2, 3),
        attention_bias=optional(REAL, 4),
        past_key=optional(REAL, 4),
        past_value=optional(REAL, 4),
        past_sequence_length=UNSUPPORTED,
        cache_indirection=UNSUPPORTED,
    )
    check_together(past_key=past[0], past_value=past[1])
    if not v:
        heads = _unpacked(builder, q, k, bias, attributes["num_heads"])
    elif not k:
        raise ModelError("it has a value, but no key")
    else:
        heads = _biased(builder, Heads(q, k, v), bias) if bias else Heads(q, k, v)
    # The scores are seldom wanted, and a node that gives them is pruned if they are not.
    results, with_scores = (
        attend_to(builder, heads, mask, score_bias, past, count, **attributes) for count in (3, 4)
    )
    return *results, with_scores[3]


def _biased(builder: Builder, heads: Heads, bias: str) -> Heads:
    """Keys and values that come by heads are a cache, and have had their biases."""
    q, k, v = heads
    if (rank := builder.tensor(k).rank) is None:
        raise UnsupportedError("a bias is not supported for a key of unknown rank")
    if rank == 4:
        own = builder.emit("Slice", [bias, integers(builder, 0), length(builder, q, -1)])
        return Heads(plus(builder, q, own), k, v)
    widths = builder.emit("Concat", [length(builder, x, -1) for x in heads], axis=0)
    parts = builder.emit_many("Split", [bias, widths], [None] * 3, axis=0)
    return Heads(*(plus(builder, x, part) for x, part in zip(heads, parts, strict=True)))


def _unpacked(builder: Builder, q: str, k: str, bias: str, heads: int) -> Heads:
    """The last input given is [batch, tokens, heads, 3, width], or has 2 there: keys and values."""
    if builder.tensor(k or q).rank not in (None, 5):
        raise ModelError("with no value, expected a packed key, or a packed query alone, of rank 5")
    parts = [heads_first(builder, x) for x in unstack(builder, k or q, 3, 2 if k else 3)]
    parts = [q, *parts] if k else parts
    if bias:
        shapes = [(-1,) if x == q else (heads, 1, -1) for x in parts]
        thirds = builder.emit_many("Split", [bias], [None] * 3, axis=0)
        parts = [
            plus(
                builder, x, builder.emit("Reshape", [third, integers(builder, *shape)], allowzero=0)
            )
            for x, third, shape in zip(parts, thirds, shapes, strict=True)
        ]
    return Heads(*parts)


def _shapes(q: Operand, k: Operand, v: Operand, _: Any, past: Any, *, heads: int) -> list[Shape]:
    (batch, _, queries, _), keys, values = (shape_by_heads(x, heads) for x in (q, k, v))
    total = keys[2] + (past.shape[2] if past else 0)
    presents = [(batch, heads, total, x[3]) for x in (keys, values)]
    return [(batch, queries, heads * values[3]), *presents, (batch, heads, queries, total)]


@op("HeadAttention", domain=INTERNAL, shape=_shapes, rows=attention_rows)
def head_attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    *past: Array | None,
    heads: int,
    scale: float,
    causal: bool,
    out_types: Sequence[Any],
) -> tuple[Array, ...]:
    q, k, v = (x if x.ndim == 4 else split_heads(x, heads) for x in (q, k, v))
    if (q.shape[1], k.shape[1]) != (heads, heads):
        raise InputError(f"Q and K have {q.shape[1]} and {k.shape[1]} heads, expected {heads}")
    fresh = k.shape[2]
    if caches := [x for x in past if x is not None]:
        pairs = zip(caches, (k, v), strict=True)
        k, v = (xp.kernels.copy.concatenate(xp, pair, 2) for pair in pairs)
    check_heads(q, k, v)
    score_mod = ScoreMod(
        scale=scale_for(q, scale),
        bias=fitting_bias(bias, q, k.shape[2]),
        offset=k.shape[2] - fresh,
        right=0 if causal and q.shape[2] > 1 else -1,  # a lone query sees every key
        blank=Blank.MASKED,
    )
    y = join_heads(attend(xp, q, k, v, score_mod))
    if not any(out_types[3:]):
        return y, k, v
    return y, k, v, scores_at_stage(xp, q, k, score_mod, _MASKED).astype(q.dtype)


def scale_for(q: Array, scale: float) -> float:
    return scale or 1 / math.sqrt(max(q.shape[3], 1))


def fitting_bias(bias: Array | None, q: Array, keys: int) -> Array | None:
    scores = [*q.shape[:3], keys]
    if bias is not None and (bias.ndim != 4 or not fits(bias, scores)):
        raise InputError(
            f"a mask or bias has shape {list(bias.shape)}, which does not fit {scores}"
        )
    return bias
