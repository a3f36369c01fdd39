"""The arithmetic of one recurrent step, after its matrix product, as one kernel.

The CPU's module of this name says what the arguments mean. All arrays are contiguous.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cuda.support.launch import c_type, launch_flat
from gpurt.devices.recurrent import ACTIVATIONS, Function, TimeStep

_FUNCTION = np.dtype([("kind", np.int32), ("parameters", np.float32, 3)])


def rnn_step(xp: Namespace, step: TimeStep, recurrent: Array, f: Function) -> None:
    _launch("rnn_step", step, recurrent, _as_struct(f))


def gru_reset(xp: Namespace, step: TimeStep, recurrent: Array, f: Function) -> Array:
    result = cupy.empty_like(step.state)
    _launch("gru_reset", step._replace(output=result), recurrent, _as_struct(f))
    return result


def gru_step(
    xp: Namespace,
    step: TimeStep,
    recurrent: Array,
    candidate: Array | None,
    bias: Array,
    functions: Sequence[Function],
) -> None:
    _launch("gru_step", step, recurrent, candidate, bias, *map(_as_struct, functions))


def lstm_step(
    xp: Namespace,
    step: TimeStep,
    recurrent: Array,
    cell: Array,
    peepholes: Array | None,
    coupled: bool,
    functions: Sequence[Function],
) -> None:
    options = np.bool_(coupled), *map(_as_struct, functions)
    _launch("lstm_step", step, recurrent, cell, peepholes, *options)


def _launch(kernel: str, step: TimeStep, *others: Any) -> None:
    name, hidden = f"{kernel}<{c_type(step.state.dtype)}>", np.int64(step.state.shape[1])
    launch_flat("recurrent.cu", name, step.state.size, hidden, *step, *others)


@functools.lru_cache(maxsize=64)
def _as_struct(function: Function) -> np.ndarray:
    return np.array([(list(ACTIVATIONS).index(function.name), function[1:])], _FUNCTION)
