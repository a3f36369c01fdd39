"""The losses, and the optimisers of `ai.onnx.preview.training`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import check_choice, check_shape
from gpurt.ops.facts import Operand, Rows, batched, broadcast_shape
from gpurt.ops.reductions import fold
from gpurt.ops.registry import op
from gpurt.types import Shape

TRAINING = "ai.onnx.preview.training"


def _loss_shapes(x: Operand, target: Operand, *, reduction: str) -> list[Shape]:
    return [target.shape if reduction == "none" else (), x.shape]


def _loss_rows(x: Operand, target: Operand, *, reduction: str) -> Rows:
    return batched(x, target) if reduction == "none" else []


def _updated_shapes(kinds: int, rate: Any, step: Any, *tensors: Operand) -> list[Shape]:
    """A variable follows all of its tensors; a state only itself, the variable and the gradient."""
    count = len(tensors) // kinds
    groups = [tensors[i::count] for i in range(count)]
    states = [(*group[:2], group[kind]) for kind in range(2, kinds) for group in groups]
    return [broadcast_shape(*sources) for sources in groups + states]


@op("NegativeLogLikelihoodLoss", since=12, widen_half=True, shape=_loss_shapes, rows=_loss_rows)
def negative_log_likelihood(
    xp: Namespace,
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Array:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    classes = _class_count(x, target, weight)
    target = target.astype(np.int64, copy=False)
    counted = xp.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    label = xp.clip(target, 0, classes - 1)
    xp.require((label == target) | ~counted, f"a target is outside the {classes} classes")

    weights = counted.astype(x.dtype) if weight is None else xp.where(counted, weight[label], 0)
    picked = xp.take_along_axis(x, label[:, None], axis=1)[:, 0]
    loss = xp.where(counted, -picked * weights, 0)  # an ignored score may be infinite
    if reduction == "none":
        return loss
    total = _total(xp, loss)
    return (total if reduction == "sum" else total / _total(xp, weights)).astype(x.dtype)


def _total(xp: Namespace, x: Array) -> Array:
    return fold(xp, x.astype(np.float64).reshape(-1), [0], "add").reshape(())


@op("SoftmaxCrossEntropyLoss", since=12, widen_half=True, shape=_loss_shapes, rows=_loss_rows)
def softmax_cross_entropy(
    xp: Namespace,
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> tuple[Array, Array]:
    _class_count(scores, labels, weights)
    shifted = scores - fold(xp, scores, [1], "max")
    # Leaving the top class's 1 out of the sum keeps a loss that is far below rounding error.
    top = shifted == 0
    others = fold(xp, xp.where(top, 0, xp.exp(shifted)), [1], "add")
    ties = fold(xp, top.astype(scores.dtype), [1], "add") - 1
    log_probabilities = shifted - xp.log1p(others + ties)
    loss = negative_log_likelihood(
        xp, log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, log_probabilities


def _class_count(x: Array, target: Array, weight: Array | None) -> int:
    if x.ndim < 2 or not x.shape[1] or target.shape != (x.shape[0], *x.shape[2:]):
        shapes = f"{list(x.shape)} and {list(target.shape)}"
        raise InputError(f"scores and targets are {shapes}, expected [N, C, ...] and [N, ...]")
    check_shape("weight", weight, x.shape[1:2])
    return x.shape[1]


def _update_each(
    update: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], kinds: int
) -> tuple[Array, ...]:
    """Inputs and outputs are grouped by kind: all the variables, all their gradients and so on."""
    count, extra = divmod(len(tensors), kinds)
    if extra:
        raise ModelError(f"it has {len(tensors)} tensors, expected {kinds} for each variable")
    results = [
        [y.astype(tensors[i].dtype, copy=False) for y in update(*tensors[i::count])]
        for i in range(count)
    ]
    return tuple(chain.from_iterable(zip(*results, strict=True)))


@op("Adagrad", domain=TRAINING, host=[1], shape=partial(_updated_shapes, 3))
def adagrad(
    xp: Namespace,
    rate: Array,
    step: np.ndarray,
    *tensors: Array,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    rate = rate.reshape(()) / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - rate * gradient / (xp.sqrt(squares) + epsilon), squares

    return _update_each(update, tensors, 3)


@op("Adam", domain=TRAINING, host=[1], shape=partial(_updated_shapes, 4))
def adam(
    xp: Namespace,
    rate: Array,
    step: np.ndarray,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    t = step.item()
    rate = rate.reshape(()) * (math.sqrt(1 - beta**t) / (1 - alpha**t) if t > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - rate * mean / (xp.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _update_each(update, tensors, 4)


@op("Momentum", domain=TRAINING, host=[1], shape=partial(_updated_shapes, 3))
def momentum(
    xp: Namespace,
    rate: Array,
    step: np.ndarray,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (beta if step.item() > 0 else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.reshape(()) * direction, velocity

    return _update_each(update, tensors, 3)
