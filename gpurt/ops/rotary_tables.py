"""onnxruntime's RotaryEmbedding: a look-up of angles, which layers share, and a rotation."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL
from gpurt.ops.builder import Builder
from gpurt.ops.facts import Operand, Rows, batched, same_shape
from gpurt.ops.formals import INDEX, MICROSOFT, REAL, checked, required
from gpurt.ops.phrases import length
from gpurt.ops.registry import op
from gpurt.ops.rotary import rotary_embedding
from gpurt.types import Shape


@op("RotaryEmbedding", domain=MICROSOFT, lowering=True)
def rotary_embedding_by_table(
    builder: Builder,
    *inputs: str,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> str:
    """The last two attributes change no result, in onnxruntime either."""
    x, positions, *tables = checked(
        builder,
        inputs,
        input=required(REAL, 3, 4),
        position_ids=required(INDEX, 0, 1, 2),
        cos_cache=required(REAL, 2),
        sin_cache=required(REAL, 2),
    )
    if rotary_embedding_dim and not num_heads:
        raise ModelError("rotary_embedding_dim needs num_heads")
    angles = builder.emit_many("Angles", [*tables, positions, length(builder, x, -2)], [None] * 2)
    settings = {"heads": num_heads, "turned": rotary_embedding_dim}
    return builder.emit("Rotate", [x, *angles], interleaved=interleaved == 1, **settings)


def _angles_shape(cos: Operand, _: Any, positions: Operand, tokens: Operand) -> Shape:
    return positions.shape[0] if positions.rank == 2 else 1, tokens.values[0], cos.shape[1]


def _angles_rows(cos: Operand, sin: Operand, positions: Operand) -> Rows:
    return [(), (), [0] if positions.rank == 2 else ()]


@op("Angles", domain=INTERNAL, host=[3], generates=True, shape=_angles_shape, rows=_angles_rows)
def angles(
    xp: Namespace, cos: Array, sin: Array, positions: Array, tokens: np.ndarray
) -> tuple[Array, ...]:
    """The tables' rows for each token. A single position is that of the first, in every sample."""
    count = tokens.item()
    if cos.ndim != 2 or cos.shape != sin.shape:
        shapes = f"{list(cos.shape)} and {list(sin.shape)}"
        raise InputError(f"cos_cache and sin_cache have shapes {shapes}, expected one of rank 2")
    if positions.shape[1:] != (count,):
        if positions.size != 1:
            expected = f"one position, or {count} for each row"
            raise InputError(f"position_ids has shape {list(positions.shape)}, expected {expected}")
        positions = positions.reshape(1, 1) + xp.upload(np.arange(count))
    xp.require(positions >= 0, "a position is negative")
    return tuple(xp.kernels.gather.take(xp, table, positions, 0) for table in (cos, sin))


def _rotate_rows(x: Operand, cos: Operand, sin: Operand) -> Rows:
    return batched(x) if cos.shape[0] == 1 else batched(x, cos, sin)


@op("Rotate", domain=INTERNAL, shape=same_shape, rows=_rotate_rows)
def rotate(
    xp: Namespace,
    x: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: bool,
    heads: int,
    turned: int | None,
) -> Array:
    """Where the node does not say how much is `turned`, or how wide a head is, the angles do."""
    if not x.size:
        return x
    width = 2 * cos.shape[2]
    return rotary_embedding(
        xp,
        x,
        cos,
        sin,
        interleaved=interleaved,
        num_heads=heads or x.shape[-1] // max(width, 1),
        rotary_embedding_dim=width if turned is None else turned,
    )
