"""Short runs of standard nodes that several lowerings emit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt import dtypes
from gpurt.ops.builder import Builder


def integers(builder: Builder, *values: int) -> str:
    return builder.graph.add_constant("integers", np.array(values, np.int64))


def length(builder: Builder, x: str, axis: int) -> str:
    """The length of one axis, as a vector of one element."""
    return builder.emit("Shape", [x], dtypes.INT64, start=axis, end=axis + 1 or None)


def cast(builder: Builder, x: str, dtype: np.dtype) -> str:
    if builder.tensor(x).dtype == dtype:
        return x
    return builder.emit("Cast", [x], dtype, to=dtypes.to_onnx(dtype), saturate=1, round_mode="up")


def plus(builder: Builder, x: str, addend: str) -> str:
    """The sum, or `x` itself if the addend is omitted."""
    return builder.emit("Add", [x, addend]) if addend else x


def split(builder: Builder, x: str, axis: int, parts: int | Sequence[int]) -> tuple[str, ...]:
    """So many equal parts, or parts of these lengths."""
    if isinstance(parts, int):
        return builder.emit_many("Split", [x], [None] * parts, axis=axis)
    inputs = [x, integers(builder, *parts)]
    return builder.emit_many("Split", inputs, [None] * len(parts), axis=axis)


def unstack(builder: Builder, x: str, axis: int, count: int) -> list[str]:
    parts = split(builder, x, axis, count)
    return [builder.emit("Squeeze", [part, integers(builder, axis)]) for part in parts]


def stack(builder: Builder, parts: Sequence[str]) -> str:
    layers = [builder.emit("Unsqueeze", [part, integers(builder, 0)]) for part in parts]
    return builder.emit("Concat", layers, axis=0)


def heads_first(builder: Builder, x: str) -> str:
    """A view of [batch, tokens, heads, width] as [batch, heads, tokens, width]."""
    return builder.emit("Transpose", [x], perm=(0, 2, 1, 3))
