"""All the steps of a float32 recurrent layer with the usual activations, a sequence at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import layouts, tape
from gpurt.devices.cpu.support.emit.code import Code
from gpurt.devices.cpu.support.emit.kernel import launch
from gpurt.devices.cpu.support.emit.machine import lanes_for
from gpurt.devices.cpu.support.emit.values import Pointer, Value, call, where
from gpurt.devices.recurrent import Recurrence, check_lengths


def run(xp: Namespace, layer: Recurrence) -> list[Array]:
    (time, batch, _), (directions, units, hidden) = layer.x.shape, layer.r.shape
    y = tape.empty((time, directions, batch, hidden), np.float32)
    states = [tape.empty(y.shape[1:], np.float32) for _ in layer.initial]
    scratch = tape.empty((batch, units + hidden), np.float32)
    if layer.lengths is not None:
        tape.run(check_lengths, xp, layer.lengths, time)
    lengths = None if layer.lengths is None else layouts.contiguous(xp, layer.lengths)

    def part(x: Array | None) -> Array | None:
        return None if x is None else layouts.contiguous(xp, x[i])

    for i, backwards in enumerate(layer.backwards):
        inputs = layouts.contiguous(xp, xp.kernels.gemm.matmul(xp, layer.x, layer.w[i].T))
        given = inputs, part(layer.r), part(layer.bias), lengths, tuple(map(part, layer.initial))
        results = y[0, i], tuple(state[i] for state in states), scratch
        sizes = time, batch, hidden, y[0].size, int(backwards)
        launch(
            *(xp, _sequences, batch, time * units * (8 + hidden // 8), given, results, sizes),
            gates=units // hidden,
            late_reset=layer.linear_before_reset,
            lanes=lanes_for(4, hidden),
        )
    return [y, *states]


def _sequences(
    code: Code,
    first: Value,
    end: Value,
    given: tuple[Any, ...],
    results: tuple[Any, ...],
    sizes: tuple[Value, ...],
    **constants: Any,
) -> None:
    (inputs, r, bias, lengths, initial), (y, states, scratch) = given, results
    (time, batch, hidden, y_stride, backwards), lanes = sizes, constants["lanes"]
    units, zeros = hidden * constants["gates"], code.full(lanes, 0, np.float32)
    for row in code.range(first, end):
        length = lengths[row].astype(np.int64) if lengths else time
        own = [state + row * hidden for state in states]
        for i, mask in code.vectors(hidden, lanes):
            for state, start in zip(own, initial, strict=True):
                x = (start + (row * hidden + i)).load(lanes, mask) if start else zeros
                (state + i).store(where(length > 0, x, 0), mask)  # no steps end in zeros
        for count in code.range(0, time):
            t = where(backwards > 0, time - 1 - count, count)
            with code.when(t < length):
                shares = inputs + (t * batch + row) * units, scratch + row * (units + hidden)
                _step(code, shares, r, bias, own, hidden, **constants)
            for i, mask in code.vectors(hidden, lanes):
                output = where(t < length, (own[0] + i).load(lanes, mask), 0)
                (y + (t * y_stride + row * hidden + i)).store(output, mask)
    code.contract()


def _step(
    code: Code,
    shares: tuple[Pointer, Pointer],
    r: Pointer,
    bias: Pointer | None,
    states: list[Pointer],
    hidden: Value,
    *,
    gates: int,
    late_reset: bool,
    lanes: int,
) -> None:
    """`shares` are the input's share of the gates, and room for the state's and one more vector."""
    state, reset = states[0], shares[1] + hidden * gates

    def multiply(vector: Pointer, chosen: Sequence[int]) -> None:
        for unit in code.range(0, hidden):
            sums = [code.variable(lanes, 0, np.float32) for _ in chosen]
            for i, mask in code.vectors(hidden, lanes):
                x = (vector + i).load(lanes, mask)
                for gate, total in zip(chosen, sums, strict=True):
                    total.value += x * (r + ((hidden * gate + unit) * hidden + i)).load(lanes, mask)
            for gate, total in zip(chosen, sums, strict=True):
                (shares[1] + (hidden * gate + unit)).store(total.value.fold(Value.__add__))

    def read(x: Pointer, gate: int = 0) -> Value:
        return (x + (hidden * gate + i)).load(lanes, mask)

    def share(side: int, gate: int) -> Value:
        return read(shares[side], gate) + (read(bias, side * gates + gate) if bias else 0)

    def activated(name: str, gate: int) -> Value:
        return call(name, share(0, gate) + share(1, gate))

    if gates == 3 and not late_reset:
        multiply(state, [0, 1])
        for i, mask in code.vectors(hidden, lanes):
            (reset + i).store(activated("sigmoid", 1) * read(state), mask)
        multiply(reset, [2])
    else:
        multiply(state, range(gates))
    for i, mask in code.vectors(hidden, lanes):
        if gates == 4:
            admit, reveal, retain = (activated("sigmoid", gate) for gate in range(3))
            cell = retain * read(states[1]) + admit * activated("tanh", 3)
            (states[1] + i).store(cell, mask)
            new = reveal * call("tanh", cell)
        elif gates == 3:
            update, kept = activated("sigmoid", 0), activated("sigmoid", 1) if late_reset else 1
            proposal = call("tanh", share(0, 2) + kept * share(1, 2))
            new = (1 - update) * proposal + update * read(state)
        else:
            new = activated("tanh", 0)
        (state + i).store(new, mask)
