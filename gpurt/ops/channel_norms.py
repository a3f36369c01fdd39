"""Normalisation by the statistics of channels: BatchNormalization and LRN."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import check_shape
from gpurt.ops.facts import ROWWISE, Operand, Rows, first_axis
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.types import Type
from gpurt.windows import slide


def _rows(x: Operand, *, training_mode: int, outputs: Sequence[str]) -> Rows:
    return [] if training_mode or any(outputs[1:]) else first_axis(x)


@op("BatchNormalization", widen_half=True, fresh=True)
@with_facts(shape=lambda x, scale: [x.shape, *[scale.shape] * 4], rows=_rows)
def batch_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    out_types: Sequence[Type | None],
    **_: object,
) -> tuple[Array, ...]:
    """Before opset 14, a node is in training mode if it asks for the statistics."""
    if not x.ndim:
        raise InputError("the input is a scalar, expected [N, C, ...]")
    batch = x.reshape(-1, 1) if x.ndim == 1 else x
    features = batch.shape[1:2] if spatial else batch.shape[1:]
    for name, array in {"scale": scale, "B": bias, "mean": mean, "var": variance}.items():
        check_shape(name, array, features)
    shape = (*features, *[1] * (batch.ndim - 1 - len(features)))

    statistics: tuple[Array, ...] = ()
    if training_mode or any(out_types[1:]):
        axes = [0, *range(1 + len(features), batch.ndim)]
        running = mean, variance
        mean = fold(xp, batch.astype(np.float64), axes, "mean").reshape(features)
        centred = batch - mean.astype(x.dtype).reshape(shape)
        variance = fold(xp, xp.square(centred).astype(np.float64), axes, "mean").reshape(features)
        updated = (
            (old * momentum + new * (1 - momentum)).astype(old.dtype)
            for old, new in zip(running, (mean, variance), strict=True)
        )
        statistics = (*updated, mean.astype(x.dtype), variance.astype(x.dtype))

    factor = scale / xp.sqrt(variance + epsilon)
    y = batch - mean.astype(x.dtype, copy=False).reshape(shape)
    y *= factor.astype(x.dtype, copy=False).reshape(shape)
    y += bias.astype(x.dtype, copy=False).reshape(shape)
    return (y.reshape(x.shape), *statistics)[: len(out_types)]


@op("LRN", widen_half=True, **ROWWISE)
def lrn(xp: Namespace, x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    if size < 1:
        raise ModelError(f"size is {size}, expected at least 1")
    if x.ndim < 2:
        raise InputError(f"the input has shape {list(x.shape)}, expected [N, C, ...]")
    if not x.size:
        return x
    # The mean square of a channel's neighbours is an average pool that slides along the channels.
    squares = xp.square(x).reshape(len(x), 1, x.shape[1], -1)
    window = slide(squares.shape[2:], (size, 1), pads=((size - 1) // 2, 0, size // 2, 0))
    means = xp.kernels.pooling.average(xp, squares, window, True).reshape(x.shape)
    return x / (bias + alpha * means) ** beta
