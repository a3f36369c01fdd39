"""Softmax attention: the standard's operator, and the one that written-out attention fuses into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.devices.attention import Blank, ScoreMod, dot_products
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL
from gpurt.ops.axes import check_shape, fits
from gpurt.ops.facts import Operand, Rows, batched, broadcast_shapes
from gpurt.ops.matmul import product_shape
from gpurt.ops.normalization import softmax
from gpurt.ops.registry import op
from gpurt.types import Shape

Lengths = tuple[int, ...]

_WIDEST_WINDOW = 2**60  # as good as no limit, and safe to add to a position


def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    scale: float | None,
    softcap: float,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    softmax_precision: int | None,
    qk_matmul_output_mode: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
    pads_one_column: bool = True,
    out_types: Sequence[Any],
) -> tuple[Array, ...]:
    if min(left_window_size, right_window_size) < -1:
        raise ModelError("a window size is below -1, expected -1 for no limit, or a count of keys")
    if not q.ndim == k.ndim == v.ndim or q.ndim not in (3, 4):
        raise InputError("expected Q, K and V all of rank 3 or all of rank 4")
    if joined := q.ndim == 3:
        q = split_heads(q, q_num_heads)
        k, v = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    offset = 0
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or lengths is not None:
            raise InputError("past_key and past_value go together, and without nonpad_kv_seqlen")
        k = xp.kernels.copy.concatenate(xp, [past_key, k], 2)
        v = xp.kernels.copy.concatenate(xp, [past_value, v], 2)
        offset = past_key.shape[2]
    check_heads(q, k, v)
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    if lengths is not None:
        check_shape("nonpad_kv_seqlen", lengths, (batch,))
        lengths, offset = xp.clip(lengths, 0, keys), -queries

    score_mod = ScoreMod(
        scale=1 / math.sqrt(max(width, 1)) if scale is None else scale,
        softcap=softcap,
        offset=offset,
        left=min(left_window_size, _WIDEST_WINDOW),
        right=0 if is_causal else min(right_window_size, _WIDEST_WINDOW),
        lengths=lengths,
        blank=Blank.MASKED,
    )
    if mask is not None:
        if mask.ndim and mask.shape[-1] < keys and (pads_one_column or mask.shape[-1] != 1):
            mask = _padded(xp, mask, keys)
        if not fits(mask, (batch, heads, queries, keys)):
            scores = [batch, heads, queries, keys]
            raise InputError(f"the mask has shape {list(mask.shape)}, which does not fit {scores}")
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
        choice, bias = (mask, None) if mask.dtype == bool else (None, mask)
        score_mod = replace(score_mod, choice=choice, bias=bias)

    double = softmax_precision is not None and dtypes.from_onnx(softmax_precision) == np.float64
    dtype = dtypes.FLOAT64 if double else np.result_type(q.dtype, v.dtype)
    wide_q, wide_k, wide_v = (x.astype(dtype, copy=False) for x in (q, k, v))
    y = attend(xp, wide_q, wide_k, wide_v, score_mod).astype(q.dtype, copy=False)
    y = join_heads(y) if joined else y
    if not any(out_types[3:]):
        return y, k, v
    stage = scores_at_stage(xp, wide_q, wide_k, score_mod, qk_matmul_output_mode)
    return y, k, v, stage.astype(q.dtype)


def _shapes(
    q: Operand, k: Operand, v: Operand, _: Any, past: Any, *, attributes: Any
) -> list[Shape]:
    counts = [attributes.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]
    (batch, heads, queries, _), keys, values = map(shape_by_heads, (q, k, v), counts)
    total = keys[2] + (past.shape[2] if past else 0)
    y = (batch, heads, queries, values[3]) if q.rank == 4 else (batch, queries, heads * values[3])
    return [y, *((*x[:2], total, x[3]) for x in (keys, values)), (batch, heads, queries, total)]


def attention_rows(q: Operand, k: Operand, v: Operand, mask: Operand | None, *rest: Any) -> Rows:
    return batched(q, k, v, mask if mask and mask.rank == 4 and mask.shape[0] != 1 else None, *rest)


_FACTS = {"taped": True, "shape": _shapes, "rows": attention_rows}
op("Attention", since=23, **_FACTS)(partial(attention, pads_one_column=False))
op("Attention", since=24, **_FACTS)(attention)


def split_heads(x: Array, heads: int | None) -> Array:
    """A view of [batch, tokens, heads * width] as [batch, heads, tokens, width]."""
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise InputError(f"an input of shape {list(x.shape)} does not divide into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def join_heads(y: Array) -> Array:
    batch, heads, tokens, width = y.shape
    return y.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)


def shape_by_heads(x: Operand, heads: int) -> Shape:
    return x.shape if x.rank == 4 else (x.shape[0], heads, x.shape[1], x.shape[2] // heads)


def check_heads(q: Array, k: Array, v: Array) -> None:
    shared = k.shape[1] and q.shape[1] % k.shape[1] == 0
    if not shared or k.shape[:3] != v.shape[:3] or (len(q), q.shape[3]) != (len(k), k.shape[3]):
        shapes = ", ".join(str(list(x.shape)) for x in (q, k, v))
        raise InputError(f"Q, K and V do not go together: by heads, their shapes are {shapes}")


def _padded(xp: Namespace, mask: Array, keys: int) -> Array:
    dtype = mask.dtype if mask.dtype.kind in "bf" else np.float32
    padded = xp.full((*mask.shape[:-1], keys), False if dtype == np.bool_ else -np.inf, dtype)
    padded[..., : mask.shape[-1]] = mask
    return padded


def attend(xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
    if not v.size or 0 in q.shape[:3]:
        return xp.zeros((*q.shape[:3], v.shape[3]), q.dtype)
    return xp.kernels.attention.attend(xp, q, k, v, score_mod)


def scores_at_stage(xp: Namespace, q: Array, k: Array, score_mod: ScoreMod, mode: int) -> Array:
    """All the scores, as they stand after scaling, capping, masking or the softmax."""
    if mode not in range(4):
        raise ModelError(f"qk_matmul_output_mode is {mode}, expected 0 to 3")
    scores = dot_products(xp, q, k)
    if mode == 3 and scores.size:
        return xp.kernels.attention.weigh(xp, scores, score_mod, q.dtype)
    scores = score_mod.capped(xp, scores) if mode else scores * score_mod.scale
    return score_mod.masked(xp, scores) if mode == 2 else scores


def _fused_shape(
    q: Operand, kt: Operand, v: Operand, *masks: Operand | None, group: int = 1
) -> Shape:
    keys, values = (_repeated_shape(x.shape, group) for x in (kt, v))
    scores = broadcast_shapes(product_shape(q.shape, keys), *(x.shape for x in masks if x))
    return product_shape(scores, values)


def _repeated_shape(shape: Shape, group: int) -> Any:
    return shape if group == 1 else (shape[0], shape[1] * group, *shape[2:])


def _fused_rows(q: Operand, kt: Operand, v: Operand, *masks: Operand | None, axis: int) -> Rows:
    if axis not in (-1, max(x.rank for x in (q, kt, *masks) if x) - 1) or kt.rank < 2:
        return []
    outer = [range(x.rank - 1) if x else () for x in masks]
    return [range(q.rank - 1), range(kt.rank - 2), range(v.rank - 2), *outer]


@op("FusedAttention", domain=INTERNAL, taped=True, shape=_fused_shape, rows=_fused_rows)
def fused_attention(
    xp: Namespace,
    q: Array,
    kt: Array,
    v: Array,
    choice: Array | None = None,
    bias: Array | None = None,
    *,
    scale: float,
    keep_if: bool,
    fill: float,
    axis: int,
    flatten: bool,
    zero_nans: bool,
    group: int = 1,
) -> Array:
    """`softmax(where(choice == keep_if, q @ kt * scale, fill) + bias, axis) @ v`.

    Each head of `kt` and `v` stands for a `group` of equal ones, along the second of four axes.
    """
    blank = Blank.ANY if zero_nans else Blank.NONE
    score_mod = ScoreMod(scale, choice=choice, keep_if=keep_if, fill=fill, bias=bias, blank=blank)
    masks = None if choice is None else choice.shape, None if bias is None else bias.shape
    if axis in (-1, 3) and _is_by_heads(q.shape, kt.shape, v.shape, group, *masks):
        return xp.kernels.attention.attend(xp, q, kt.swapaxes(2, 3), v, score_mod)
    if group > 1:
        kt, v = kt.repeat(group, 1), v.repeat(group, 1)
    if (batch := _batch_of(q, kt, v, [choice, bias])) is None or axis not in (-1, q.ndim - 1):
        # Shapes are not known when the fusion is made, and these are not those of attention.
        scores = score_mod.masked(xp, score_mod.capped(xp, xp.kernels.gemm.matmul(xp, q, kt)))
        weights = softmax(xp, scores, axis=axis, flatten=flatten)
        if zero_nans:
            weights = xp.where(xp.isnan(weights), weights.dtype.type(0), weights)
        return xp.kernels.gemm.matmul(xp, weights, v)

    q, kt, v = (_by_heads(xp, _spread(xp, x, batch + x.shape[-2:]), batch) for x in (q, kt, v))
    choice, bias = (x if x is None else _by_heads(xp, x, batch) for x in (choice, bias))
    y = attend(xp, q, kt.swapaxes(2, 3), v, replace(score_mod, choice=choice, bias=bias))
    return y.reshape(batch + y.shape[2:])


@lru_cache(256)
def _is_by_heads(q: Lengths, kt: Lengths, v: Lengths, group: int, *masks: Lengths | None) -> bool:
    """Whether the kernels take arrays of these shapes as they are, as they nearly always do."""
    if not len(q) == len(kt) == len(v) == 4 or 0 in q + v or kt != (*v[:2], q[3], v[2]):
        return False
    scores = (*q[:3], v[2])
    return (v[0], v[1] * group) == q[:2] and all(
        len(mask) == 4 and all(n in (1, whole) for n, whole in zip(mask, scores, strict=True))
        for mask in masks
        if mask is not None
    )


def _batch_of(q: Array, kt: Array, v: Array, masks: list[Array | None]) -> tuple[int, ...] | None:
    """The leading axes of the result, if the shapes are such as the kernels take."""
    if q.ndim < max(2, kt.ndim, v.ndim) or min(kt.ndim, v.ndim) < 2:
        return None
    if q.shape[-1] != kt.shape[-2] or kt.shape[-1] != v.shape[-2]:
        return None
    batch = q.shape[:-2]
    if not batch == kt.shape[:-2] == v.shape[:-2]:
        batch = np.broadcast_shapes(batch, kt.shape[:-2], v.shape[:-2])
    scores = (*batch, q.shape[-2], kt.shape[-1])
    whole = kt.shape[-1] and all(mask is None or fits(mask, scores) for mask in masks)
    return batch if whole else None


def _spread(xp: Namespace, x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else xp.broadcast_to(x, shape)


def _by_heads(xp: Namespace, x: Array, batch: tuple[int, ...]) -> Array:
    """`x`, which broadcasts against `batch` and two more axes, with exactly four axes."""
    if x.ndim == 4 and len(batch) == 2:
        return x
    shape = (1,) * (len(batch) + 2 - x.ndim) + x.shape
    if len(batch) < 2:
        return x.reshape(math.prod(shape[:-2]), 1, *shape[-2:])
    if math.prod(shape[:-3]) != 1:
        x = _spread(xp, x, shape := batch[:-1] + shape[-3:])
    return x.reshape(math.prod(shape[:-3]), *shape[-3:])
