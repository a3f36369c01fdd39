"""onnxruntime's GroupQueryAttention, as a rotation and the operators of `caches.py`."""

from __future__ import annotations

from collections.abc import Sequence

from gpurt.dtypes import INT64
from gpurt.errors import ModelError, UnsupportedError
from gpurt.ops.builder import Builder
from gpurt.ops.formals import (
    INDEX,
    MICROSOFT,
    REAL,
    UNSUPPORTED,
    check_positive,
    check_together,
    checked,
    optional,
    refuse,
    required,
)
from gpurt.ops.phrases import heads_first, integers, length, split
from gpurt.ops.registry import op
from gpurt.ops.skip_norms import rms_norm


@op("GroupQueryAttention", domain=MICROSOFT, lowering=True)
def group_query_attention(
    builder: Builder,
    *inputs: str,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> tuple[str, ...]:
    refuse(smooth_softmax=smooth_softmax == 1, qk_output=qk_output)
    refuse(sliding_window_cache=sliding_window_cache, kv_cache_bit_width=kv_cache_bit_width)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    check_positive(num_heads=num_heads, kv_num_heads=kv_num_heads)
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise UnsupportedError("local_window_size must be -1, or positive in causal attention")
    q, k, v, past_k, past_v, last, total, cos, sin, ids, bias, *_, q_scale, k_scale, _ = checked(
        builder,
        inputs,
        query=required(REAL, 3),
        **dict.fromkeys(["key", "value"], optional(REAL, 3)),
        **dict.fromkeys(["past_key", "past_value"], optional(REAL, 4)),
        seqlens_k=required(INDEX, 0, 1, 2),
        total_sequence_length=required(INDEX, 0, 1),
        **dict.fromkeys(["cos_cache", "sin_cache"], optional(REAL, 2)),
        position_ids=optional(INDEX, 2),
        attention_bias=optional(REAL, 4),
        **dict.fromkeys(["head_sink", "k_scale", "v_scale"], UNSUPPORTED),
        **dict.fromkeys(["q_norm_weight", "k_norm_weight"], optional(REAL, 1)),
        query_seqlens=UNSUPPORTED,
    )
    check_together(key=k, value=v)
    check_together(past_key=past_k, past_value=past_v)
    check_together(q_norm_weight=q_scale, k_norm_weight=k_scale)
    q, k, v = _divided(builder, [q, k, v], [num_heads, kv_num_heads, kv_num_heads])
    if q_scale:
        q = rms_norm(builder, q, q_scale, q_norm_epsilon or qk_norm_epsilon)
        k = rms_norm(builder, k, k_scale, k_norm_epsilon or qk_norm_epsilon)
    q, k, v = (heads_first(builder, x) for x in (q, k, v))

    tokens = length(builder, q, 2)
    places = [last, total, tokens, ids if do_rotary == 1 else ""]
    lengths, ends, positions = builder.emit_many("TokenPlaces", places, [INT64] * 3)
    if do_rotary == 1:
        if not (cos and sin):
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        angles = builder.emit_many("Angles", [cos, sin, positions, tokens], [None] * 2)
        turning = {"interleaved": rotary_interleaved == 1, "heads": 0, "turned": None}
        q, k = (builder.emit("Rotate", [x, *angles], **turning) for x in (q, k))
    k, v = (builder.emit("Append", [*x, ends, total, tokens]) for x in ((k, past_k), (v, past_v)))
    rules = {"scale": scale, "softcap": softcap, "causal": causal, "window": local_window_size}
    return builder.emit("CacheAttention", [q, k, v, bias, lengths, total], **rules), k, v


def _divided(builder: Builder, given: Sequence[str], counts: Sequence[int]) -> Sequence[str]:
    """Each as [batch, tokens, heads, width]. If only the first is given, it holds them all."""

    def by_heads(x: str, heads: int) -> str:
        return builder.emit("Reshape", [x, integers(builder, 0, 0, heads, -1)], allowzero=0)

    if all(given):
        return list(map(by_heads, given, counts))
    return split(builder, by_heads(given[0], sum(counts)), 2, counts)
