"""RNN, GRU and LSTM: one product for the inputs of all steps, then one for each step's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpurt.devices import Array, Namespace
from gpurt.devices.cpu.support import tape
from gpurt.devices.recurrent import ACTIVATIONS, Function, Recurrence, TimeStep, check_lengths
from gpurt.errors import InputError, ModelError
from gpurt.ops.axes import check_choice, check_shape
from gpurt.ops.facts import Operand, Rows
from gpurt.ops.registry import op
from gpurt.types import Shape

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def layer_shapes(x: Operand, w: Any, r: Operand, *, attributes: Any) -> list[Shape]:
    hidden = attributes["hidden_size"] if "hidden_size" in attributes else r.shape[2]
    directions = 1 + (attributes.get("direction") == "bidirectional")
    if attributes.get("layout"):
        batch, time, _ = x.shape_or(3)
        return [(batch, time, directions, hidden), *[(batch, directions, hidden)] * 2]
    time, batch, _ = x.shape_or(3)
    return [(time, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def _rows(x: Operand, *inputs: Operand | None, layout: int = 0) -> Rows:
    axis, (lengths, h, c) = int(not layout), [*inputs, *[None] * 4][3:6]
    batches = {y.shape[axis] for y in (x, h, c) if y} | set(lengths.shape if lengths else ())
    return [[axis], (), (), (), [0], [axis], [axis]] if len(batches) == 1 else []


# Only `all_steps` is taped. Step by step the results are arrays off the tape, which rules it out.
_FACTS = {"widen_half": True, "taped": True, "shape": layer_shapes, "rows": _rows}


@op("RNN", **_FACTS)
def rnn(xp: Namespace, *inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    layer = _Layer(xp, 1, ["tanh"], *inputs, **attributes)
    if results := layer.at_once():
        return results
    for direction in range(len(layer.functions)):
        weights = layer.r[direction].T
        for step in layer.steps(direction, layer.bias[direction].sum(axis=0)):
            recurrent = _product(xp, step.state, weights)
            xp.kernels.recurrent.rnn_step(xp, step, recurrent)
    return layer.results()


@op("GRU", since=3, **_FACTS)
def gru(
    xp: Namespace, *inputs: Any, linear_before_reset: int = 0, **attributes: Any
) -> tuple[Array, ...]:
    layer = _Layer(xp, 3, ["sigmoid", "tanh"], *inputs, **attributes)
    if results := layer.at_once(linear_before_reset=bool(linear_before_reset)):
        return results
    kernels, last = xp.kernels.recurrent, 2 * layer.hidden
    for direction in range(len(layer.functions)):
        weights, (bias, state_bias) = layer.r[direction].T, layer.bias[direction].copy()
        bias[:last] += state_bias[:last]  # the last gate's may come under the reset
        for step in layer.steps(direction, bias):
            if linear_before_reset:
                recurrent, candidate = _product(xp, step.state, weights), None
            else:
                recurrent = _product(xp, step.state, weights[:, :last])
                reset = kernels.gru_reset(xp, step, recurrent)
                candidate = _product(xp, reset, weights[:, last:])
            kernels.gru_step(xp, step, recurrent, candidate, state_bias[last:])
    return layer.results()


@op("LSTM", **_FACTS)
def lstm(
    xp: Namespace,
    *inputs: Any,
    input_forget: int = 0,
    rounded: Callable[[Array], Array] | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    """`rounded` gives the state as its matrix product sees it, for the quantised form."""
    layer = _Layer(xp, 4, ["sigmoid", "tanh", "tanh"], *inputs[:6], **attributes)
    initial_c, peepholes = (*inputs[6:], None, None)[:2]
    initial_c = layer.checked("initial_c", initial_c)
    plain = peepholes is None and not input_forget and not rounded
    if plain and (results := layer.at_once(initial_c)):
        return results
    cells = layer.writable(initial_c)
    check_shape("P", peepholes, (len(cells), 3 * layer.hidden))
    for direction, functions in enumerate(layer.functions):
        weights, functions[2] = layer.r[direction].T, functions[2]._replace(clip=math.inf)
        peeps = None if peepholes is None else peepholes[direction].reshape(3, layer.hidden).copy()
        options = cells[direction], peeps, bool(input_forget)
        for step in layer.steps(direction, layer.bias[direction].sum(axis=0)):
            state = rounded(step.state) if rounded else step.state
            recurrent = _product(xp, state, weights)
            xp.kernels.recurrent.lstm_step(xp, step, recurrent, *options)
    return layer.results(cells)


def _product(xp: Namespace, a: Array, b: Array) -> Array:
    """Off the tape, where each step of a long sequence would hold memory of its own."""
    return tape.onto(None, xp.kernels.gemm.matmul, xp, a, b)


class _Layer:
    """What the three operators share: their checked inputs, time first, and their outputs."""

    def __init__(
        self,
        xp: Namespace,
        gates: int,
        usual_activations: list[str],
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        *,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        **attributes: Any,
    ) -> None:
        check_choice("direction", direction, _BACKWARDS)
        if x.ndim != 3 or r.ndim != 3:
            raise InputError("expected X, W and R of rank 3")
        self.xp, self.batch_first, self.backwards = xp, bool(layout), _BACKWARDS[direction]
        self.x, self.w, self.r = x.swapaxes(0, 1) if layout else x, w, r
        self.hidden = r.shape[2] if hidden_size is None else hidden_size
        (time, batch, features), directions = self.x.shape, len(self.backwards)
        self.functions = _functions(usual_activations, directions, **attributes)

        units = gates * self.hidden
        check_shape("W", w, (directions, units, features))
        check_shape("R", r, (directions, units, self.hidden))
        check_shape("B", bias, (directions, 2 * units))
        check_shape("sequence_lens", lengths, (batch,))
        self._bias, self._lengths = bias, lengths
        self._initial_h, self._usual = self.checked("initial_h", initial_h), usual_activations
        bias = xp.zeros((directions, 2 * units), x.dtype) if bias is None else bias
        self.bias = bias.reshape(directions, 2, units)
        self.states = self.writable(self._initial_h)
        self.y = xp.empty((time, directions, batch, self.hidden), x.dtype)
        self.active = None  # [time, batch, 1]
        if lengths is not None:
            check_lengths(xp, lengths, time)
            self.active = xp.arange(time).reshape(time, 1, 1) < lengths.reshape(batch, 1)

    def checked(self, name: str, state: Array | None) -> Array | None:
        """An initial state as [direction, batch, hidden]."""
        leading = len(self.backwards), self.x.shape[1]
        check_shape(name, state, (*leading[:: -1 if self.batch_first else 1], self.hidden))
        return state.swapaxes(0, 1) if self.batch_first and state is not None else state

    def writable(self, state: Array | None) -> Array:
        shape = len(self.backwards), self.x.shape[1], self.hidden
        return self.xp.zeros(shape, self.x.dtype) if state is None else state.copy(order="C")

    def at_once(self, *cell: Array | None, linear_before_reset: bool = False) -> tuple[Array, ...]:
        """The results, if the activations are the usual ones and the device has a loop for them."""
        usual = [Function(name, 0.0, 0.0, math.inf) for name in self._usual]
        if any(functions != usual for functions in self.functions):
            return ()
        given = self.x, self.w, self.r, self._bias, self._lengths, (self._initial_h, *cell)
        layer = Recurrence(*given, self.backwards, linear_before_reset)
        results = self.xp.kernels.recurrent.all_steps(self.xp, layer)
        return self._laid_out(*results) if results else ()

    def steps(self, direction: int, bias: Array) -> Iterator[TimeStep]:
        """Backwards, a short sequence idles until its last step comes, so none is ever reversed."""
        inputs = _product(self.xp, self.x, self.w[direction].T)
        inputs += bias
        state, y, times = self.states[direction], self.y[:, direction], range(len(inputs))
        for t in reversed(times) if self.backwards[direction] else times:
            active = None if self.active is None else self.active[t]
            yield TimeStep(inputs[t], state, y[t], active, self.functions[direction])

    def results(self, *more_states: Array) -> tuple[Array, ...]:
        states = [self.states, *more_states]
        if self.active is not None and len(self.active):  # an empty sequence ends in zeros
            states = [self.xp.where(self.active[0], state, 0) for state in states]
        return self._laid_out(self.y, *states)

    def _laid_out(self, y: Array, *states: Array) -> tuple[Array, ...]:
        if self.batch_first:
            return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)
        return y, *states


def _functions(
    usual: list[str],
    directions: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = math.inf,
    **_: Any,
) -> list[list[Function]]:
    """Each direction's activations. Only those that have an alpha or a beta consume one."""
    names, count = [name.lower() for name in activations or usual * directions], len(usual)
    if len(names) not in (count * directions, count * 2):  # RNN's default names two
        raise ModelError(f"there are {len(names)} activations, expected {count * directions}")
    if not clip > 0:
        raise ModelError(f"clip is {clip}, expected a positive number")
    supplies, functions = (iter(activation_alpha), iter(activation_beta)), []
    for name in names:
        check_choice("an activation", name, ACTIVATIONS)
        taken = map(next, supplies, ACTIVATIONS[name])
        alpha, beta = (*taken, 0.0, 0.0)[:2]
        functions.append(Function(name, alpha, beta, clip))
    return [functions[i * count : (i + 1) * count] for i in range(directions)]


LSTM_KEYWORDS = lstm, _Layer, _functions  # what takes an LSTM's attributes
