"""The arithmetic of one recurrent step, after its matrix product, on contiguous arrays."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.devices.recurrent import ACTIVATIONS, Function, Recurrence, TimeStep

_FUNCTION = np.dtype([("kind", np.int32), ("parameters", np.float32, 3)])


def all_steps(xp: Namespace, layer: Recurrence) -> list[Array] | None:
    return None


def rnn_step(xp: Namespace, step: TimeStep, recurrent: Array) -> None:
    _launch("rnn_step", step, recurrent)


def gru_reset(xp: Namespace, step: TimeStep, recurrent: Array) -> Array:
    result = cupy.empty_like(step.state)
    _launch("gru_reset", step._replace(output=result, functions=step.functions[:1]), recurrent)
    return result


def gru_step(
    xp: Namespace, step: TimeStep, recurrent: Array, candidate: Array | None, bias: Array
) -> None:
    _launch("gru_step", step, recurrent, candidate, bias)


def lstm_step(
    xp: Namespace,
    step: TimeStep,
    recurrent: Array,
    cell: Array,
    peepholes: Array | None,
    coupled: bool,
) -> None:
    _launch("lstm_step", step, recurrent, cell, peepholes, np.bool_(coupled))


def _launch(kernel: str, step: TimeStep, *others: Any) -> None:
    name, hidden = f"{kernel}<{c_type(step.state.dtype)}>", np.int64(step.state.shape[1])
    arguments = *step[:-1], *others, *map(_as_struct, step.functions)
    launch_flat("recurrent.cu", name, step.state.size, hidden, *arguments)


@functools.lru_cache(maxsize=64)
def _as_struct(function: Function) -> np.ndarray:
    return np.array([(list(ACTIVATIONS).index(function.name), function[1:])], _FUNCTION)
