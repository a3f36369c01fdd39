"""BERT's first layer as onnxruntime writes it: look-ups, their sum, and its normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from gpurt.dtypes import BOOL, FLOAT32, INT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.formals import (
    BYTE,
    INDEX,
    MICROSOFT,
    REAL,
    check_together,
    checked,
    optional,
    required,
)
from gpurt.ops.phrases import cast, integers, length, plus
from gpurt.ops.registry import op
from gpurt.ops.skip_norms import EPSILON, layer_norm

_TABLES = "word_embedding", "position_embedding", "segment_embedding"


@op("EmbedLayerNormalization", domain=MICROSOFT, lowering=True)
def embed_layer_normalization(
    builder: Builder, *inputs: str, epsilon: float = EPSILON, mask_index_type: int = 1
) -> tuple[str, ...]:
    """`mask_index_type` only informs onnxruntime's inference of shapes."""
    words, segments, *tables, scale, shift, mask, positions = checked(
        builder,
        inputs,
        input_ids=required(INDEX, 2),
        segment_ids=optional(INDEX, 2),
        word_embedding=required(REAL, 2),
        position_embedding=required(REAL, 2),
        segment_embedding=optional(REAL, 2),
        gamma=required(REAL, 1),
        beta=required(REAL, 1),
        mask=optional(INDEX, 2),
        position_ids=optional(INDEX, 2),
    )
    total = reduce(partial(plus, builder), _looked_up(builder, tables, words, positions, segments))
    y = layer_norm(builder, total, scale, shift, epsilon)
    return y, _mask_index(builder, mask, words), total


@op("QEmbedLayerNormalization", domain=MICROSOFT, lowering=True)
def quantized_embed_layer_normalization(
    builder: Builder, *inputs: str, epsilon: float = EPSILON
) -> tuple[str, ...]:
    """The tables stay in eight bits: only the rows that are looked up become floats."""
    kinds = {name: optional if "segment" in name else required for name in _TABLES}
    kinds |= {"gamma": required, "beta": required}
    words, segments, *values = checked(
        builder,
        inputs,
        input_ids=required(INDEX, 2),
        segment_ids=optional(INDEX, 2),
        **{name: kind(BYTE, 2 if name in _TABLES else 1) for name, kind in kinds.items()},
        mask=optional(INDEX, 2),
        **{f"{name}_scale": kind([FLOAT32], 0, 1) for name, kind in kinds.items()},
        **{f"{name}_zero_point": kind(BYTE, 0, 1) for name, kind in kinds.items()},
    )
    codes, mask, scales, zeros = values[:5], values[5], values[6:11], values[11:]
    check_together(segment_embedding=codes[2], its_scale=scales[2], its_zero_point=zeros[2])
    codes[:3] = _looked_up(builder, codes[:3], words, "", segments)
    *rows, scale, shift = (
        builder.emit("DequantizeLinear", quantized, FLOAT32, axis=-1) if quantized[0] else ""
        for quantized in zip(codes, scales, zeros, strict=True)
    )
    y = layer_norm(builder, reduce(partial(plus, builder), rows), scale, shift, epsilon)
    return y, _mask_index(builder, mask, words)


def _looked_up(
    builder: Builder, tables: Sequence[str], words: str, positions: str, segments: str
) -> list[str]:
    """The rows of the three tables. The last are "" in a model without segments."""
    check_together(segment_ids=segments, segment_embedding=tables[2])
    rows = [
        ids and builder.emit("Gather", [table, _unnarrowed(builder, ids)], axis=0)
        for table, ids in zip(tables, (words, positions, segments), strict=True)
    ]
    if not positions:
        bounds = integers(builder, 0), length(builder, words, 1)
        rows[1] = builder.emit("Slice", [tables[1], *bounds])
    return rows


def _unnarrowed(builder: Builder, ids: str) -> str:
    """The optimiser casts a model's ids to int32, which costs a kernel that we do not need."""
    maker = next((node for node in builder.nodes if ids in node.outputs), None)
    if maker and maker.op_type == "Cast" and builder.tensor(maker.inputs[0]).dtype == INT64:
        return maker.inputs[0]
    return ids


def _mask_index(builder: Builder, mask: str, words: str) -> str:
    """How many ones each row of the mask has."""
    if not mask:
        zero = np.zeros(1, INT32)
        return builder.emit("ConstantOfShape", [length(builder, words, 0)], INT32, value=zero)
    one = builder.graph.add_constant("one", np.ones((), builder.tensor(mask).dtype))
    ones = cast(builder, builder.emit("Equal", [mask, one], BOOL), INT32)
    inputs = [ones, integers(builder, 1)]
    return builder.emit("ReduceSum", inputs, keepdims=0, noop_with_empty_axes=0)
