"""The arithmetic of one recurrent step, after its matrix product.

`recurrent` is the state's share of the gates, and may be overwritten.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.recurrent import Function, Recurrence, TimeStep

_FORMULAS: dict[str, Callable[[Array, float, float], Array]] = {
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
}


def all_steps(xp: Namespace, layer: Recurrence) -> list[Array] | None:
    return None


def rnn_step(xp: Namespace, step: TimeStep, recurrent: Array) -> None:
    _commit(step, _apply(step.functions[0], step.inputs + recurrent))


def gru_reset(xp: Namespace, step: TimeStep, recurrent: Array) -> Array:
    hidden = step.state.shape[1]
    reset = slice(hidden, 2 * hidden)
    return step.state * _apply(step.functions[0], step.inputs[:, reset] + recurrent[:, reset])


def gru_step(
    xp: Namespace, step: TimeStep, recurrent: Array, candidate: Array | None, bias: Array
) -> None:
    hidden, (f, g) = step.state.shape[1], step.functions
    gates = _apply(f, step.inputs[:, : 2 * hidden] + recurrent[:, : 2 * hidden])
    update, reset = gates[:, :hidden], gates[:, hidden:]
    share = reset * (recurrent[:, 2 * hidden :] + bias) if candidate is None else candidate + bias
    proposal = _apply(g, step.inputs[:, 2 * hidden :] + share)
    _commit(step, (1 - update) * proposal + update * step.state)


def lstm_step(
    xp: Namespace,
    step: TimeStep,
    recurrent: Array,
    cell: Array,
    peepholes: Array | None,
    coupled: bool,
) -> None:
    (batch, hidden), (f, g, h) = cell.shape, step.functions
    recurrent += step.inputs
    gates = recurrent.reshape(batch, 4, hidden).swapaxes(0, 1)  # input, output, forget, cell
    if peepholes is None:
        admit, reveal, retain = _apply(f, gates[:3])
    else:
        admit, retain = _apply(f, gates[::2] + peepholes[::2, None] * cell)
    updated = (1 - admit if coupled else retain) * cell + admit * _apply(g, gates[3])
    if peepholes is not None:
        reveal = _apply(f, gates[1] + peepholes[1] * updated)
    cell[...] = updated if step.active is None else np.where(step.active, updated, cell)
    _commit(step, reveal * _apply(h, updated))


def _apply(function: Function, x: Array) -> Array:
    name, alpha, beta, clip = function
    return _FORMULAS[name](x if clip == math.inf else np.clip(x, -clip, clip), alpha, beta)


def _commit(step: TimeStep, state: Array) -> None:
    if step.active is None:
        step.state[...] = step.output[...] = state
    else:
        np.copyto(step.state, state, where=step.active)
        step.output[...] = np.where(step.active, state, 0)
