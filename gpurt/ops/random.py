"""Random tensors, drawn on the device, and Dropout.

A seed fixes the sequence of a node's results: as in onnxruntime, each run draws the next one.
"""

from __future__ import annotations

import itertools
import math
import os
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.graph import INTERNAL
from gpurt.ops.builder import Builder
from gpurt.ops.facts import POINTWISE, same_shape
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op, with_facts
from gpurt.types import TensorType, describe

Draw = Callable[[tuple[int, ...]], Array]  # from a shape to fresh numbers


def _uniforms(xp: Namespace, seed: float | None) -> Draw:
    """Draws float64 in [0, 1)."""
    draws = itertools.count()

    def draw(shape: tuple[int, ...]) -> Array:
        # Without a seed there is no state, which forked processes would share.
        key = os.urandom(16) if seed is None else struct.pack("<dQ", seed, next(draws))
        return xp.kernels.random.uniform(xp, shape, struct.unpack("<QQ", key))

    return draw


def _uniform(xp: Namespace, draw: Draw, dtype: np.dtype, *, low: float, high: float) -> Draw:
    # Rounding to the output's type must not reach `high`, which the range leaves out.
    top = float(np.nextafter(dtype.type(high), dtype.type(low))) if low < high else math.inf
    return lambda shape: xp.minimum(low + (high - low) * draw(shape), top)


def _normal(xp: Namespace, draw: Draw, dtype: np.dtype, *, mean: float, scale: float) -> Draw:
    def box_muller(shape: tuple[int, ...]) -> Array:
        u = draw((2, *shape))
        return mean + scale * (xp.sqrt(-2 * xp.log1p(-u[0])) * xp.cos(math.tau * u[1]))

    return box_muller


def _random(
    distribution: Callable[..., Draw],
    xp: Namespace,
    *,
    shape: Any,
    seed: float | None,
    dtype: int | None,
    out_types: Sequence[TensorType],
    **parameters: float,
) -> Callable[..., Array]:
    """A tensor of the given `shape`, or else of its input's."""
    draw = distribution(xp, _uniforms(xp, seed), out_types[0].dtype, **parameters)
    storage = dtypes.storage(out_types[0].dtype)
    return lambda x=None: draw(shape if x is None else x.shape).astype(storage)


for _name, _distribution in ("RandomUniform", _uniform), ("RandomNormal", _normal):
    _prepare = partial(_random, _distribution)
    op(_name, prepared=True, random=True, shape=lambda *, shape: shape)(_prepare)
    op(f"{_name}Like", prepared=True, random=True, shape_only=[0], shape=same_shape)(_prepare)


@op("Bernoulli", since=15, prepared=True, random=True, exact=True, shape=same_shape)
def bernoulli(
    xp: Namespace, *, seed: float | None, out_types: Sequence[TensorType], **_: Any
) -> Callable[[Array], Array]:
    uniforms, dtype = _uniforms(xp, seed), dtypes.storage(out_types[0].dtype)
    return lambda p: (uniforms(p.shape) < p).astype(dtype)


@op("Multinomial", since=7, prepared=True, random=True)
@with_facts(shape=lambda x, *, sample_size: (x.shape_or(2)[0], sample_size))
def multinomial(
    xp: Namespace, *, dtype: int, sample_size: int, seed: float | None
) -> Callable[[Array], Array]:
    if sample_size < 0:
        raise ModelError(f"sample_size is {sample_size}, expected a count")
    uniforms = _uniforms(xp, seed)

    def sample(x: Array) -> Array:
        if x.ndim != 2 or not x.shape[1]:
            raise InputError(f"the input has shape {list(x.shape)}, expected [batch, classes]")
        logits, classes = x.astype(np.float64), x.shape[1]
        totals = xp.cumsum(xp.exp(logits - fold(xp, logits, [1], "max")), axis=1)
        targets = uniforms((len(x), sample_size)) * totals[:, -1:]
        # One binary search for all samples, for the number of totals at or below the target.
        rows, chosen = xp.arange(len(x))[:, None], xp.zeros(targets.shape, np.int64)
        for bit in reversed(range((classes - 1).bit_length())):
            further = xp.minimum(chosen + (1 << bit), classes - 1)
            chosen = xp.where(totals[rows, further - 1] <= targets, further, chosen)
        return chosen.astype(dtypes.from_onnx(dtype))

    return sample


def _without_dropout(builder: Builder, x: str, mask_dtype: np.dtype) -> tuple[str, str]:
    """The input itself, and a mask that is pruned unless something reads it."""
    return x, builder.emit("OnesLike", [x], mask_dtype, dtype=mask_dtype)


@op("Dropout", lowering=True)
def dropout_1(builder: Builder, x: str, **_: Any) -> tuple[str, str]:
    return _without_dropout(builder, x, builder.tensor(x).dtype)


@op("Dropout", since=10, lowering=True)
def dropout(
    builder: Builder, x: str, ratio: str = "", training: str = "", *, seed: int | None, **_: Any
) -> tuple[str, ...]:
    if training and builder.tensor(training).dtype != dtypes.BOOL:
        raise ModelError(f"training_mode is {describe(builder.tensor(training))}, expected a bool")
    if training and ratio and dtypes.storage(builder.tensor(ratio).dtype).kind != "f":
        raise ModelError(f"ratio is {describe(builder.tensor(ratio))}, expected a float")
    constant = builder.graph.constants.get(training)
    if not training or (constant is not None and not constant.any()):
        return _without_dropout(builder, x, dtypes.BOOL)
    inputs = [x, ratio, training]
    return builder.emit_many("TrainingDropout", inputs, [None, dtypes.BOOL], seed=seed)


@op("OnesLike", domain=INTERNAL, shape_only=[0], generates=True, exact=True, **POINTWISE)
def ones_like(xp: Namespace, x: Array, *, dtype: np.dtype) -> Array:
    return xp.ones(x.shape, dtypes.storage(dtype))


@op("TrainingDropout", domain=INTERNAL, host=[1, 2], random=True, widen_half=True, shape=same_shape)
def training_dropout(
    xp: Namespace, x: Array, ratio: np.ndarray | None, training: np.ndarray, *, seed: int | None
) -> tuple[Array, Array]:
    share = 0.5 if ratio is None else ratio.item()
    if not training.item() or share == 0:
        return x, xp.ones(x.shape, bool)
    if not 0 < share < 1:
        raise InputError(f"ratio is {share}, expected a number in [0, 1)")
    if seed is None:
        mask = _uniforms(xp, None)(x.shape) >= share
    else:  # the standard's tests define a seed's mask, in every run, by numpy's legacy generator
        kept = np.random.RandomState(seed % 2**32).random_sample(x.shape) >= share
        mask = xp.upload(np.asarray(kept))
    return x * mask * (1 / (1 - share)), mask
