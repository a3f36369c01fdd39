"""onnxruntime's Attention and QAttention: one projection, and attention among its thirds."""

from __future__ import annotations

from typing import Any

from gpurt.errors import ModelError
from gpurt.ops.builder import Builder
from gpurt.ops.formals import (
    BYTE,
    INDEX,
    MICROSOFT,
    REAL,
    UNSUPPORTED,
    checked,
    optional,
    refuse,
    required,
)
from gpurt.ops.multi_head import Heads, attend_to
from gpurt.ops.phrases import plus, split, stack, unstack
from gpurt.ops.quantized_forms import matmul_integer_to_float
from gpurt.ops.registry import op
from gpurt.windows import Ints

_MASK, _PAST = optional(INDEX, 1, 2, 3, 4), optional(REAL, 5)


def _among_thirds(
    builder: Builder,
    projected: str,
    mask: str,
    bias: str,
    past: str,
    *,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> tuple[str, str]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    if len(qkv_hidden_sizes) not in (0, 3):
        raise ModelError(f"qkv_hidden_sizes is {list(qkv_hidden_sizes)}, expected three sizes")
    heads = Heads(*split(builder, projected, -1, qkv_hidden_sizes or 3))
    caches = unstack(builder, past, 0, 2) if past else []
    y, *present = attend_to(builder, heads, mask, bias, caches, **attributes)
    return y, stack(builder, present)


_LOWERING = {"domain": MICROSOFT, "lowering": True, "forwards": [_among_thirds, attend_to]}


@op("Attention", **_LOWERING)
def self_attention(builder: Builder, *inputs: str, **attributes: Any) -> tuple[str, str]:
    x, weights, bias, mask, past, score_bias, _ = checked(
        builder,
        inputs,
        input=required(REAL, 3),
        weights=required(REAL, 2),
        bias=optional(REAL, 1),
        mask_index=_MASK,
        past=_PAST,
        attention_bias=optional(REAL, 4),
        past_sequence_length=UNSUPPORTED,
    )
    projected = plus(builder, builder.emit("MatMul", [x, weights]), bias)
    return _among_thirds(builder, projected, mask, score_bias, past, **attributes)


@op("QAttention", **_LOWERING)
def quantized_self_attention(builder: Builder, *inputs: str, **attributes: Any) -> tuple[str, str]:
    """Only the projection is done in integers."""
    x, weights, bias, *scales, mask, x_zero, weight_zero, past = checked(
        builder,
        inputs,
        input=required(BYTE, 3),
        weight=required(BYTE, 2),
        bias=required(REAL, 1),
        input_scale=required(REAL, 0, 1),
        weight_scale=required(REAL, 0, 1),
        mask_index=_MASK,
        input_zero_point=optional(BYTE, 0, 1),
        weight_zero_point=optional(BYTE, 0, 1),
        past=_PAST,
    )
    projected = matmul_integer_to_float(builder, x, weights, *scales, x_zero, weight_zero, bias)
    return _among_thirds(builder, projected, mask, "", past, **attributes)
