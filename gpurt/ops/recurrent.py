"""RNN, GRU and LSTM: one product for the inputs of all steps, then one for each step's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpurt.devices import Array, Namespace
from gpurt.devices.recurrent import ACTIVATIONS, Function, TimeStep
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


@op("RNN", widen_half=True, shape=layer_shapes, rows=_rows)
def rnn(xp: Namespace, *inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    layer = _Layer(xp, 1, ["tanh"], *inputs, **attributes)
    for direction in range(len(layer.functions)):
        weights = layer.r[direction].T
        for step in layer.steps(direction, layer.bias[direction].sum(axis=0)):
            recurrent = xp.kernels.gemm.matmul(xp, step.state, weights)
            xp.kernels.recurrent.rnn_step(xp, step, recurrent)
    return layer.results()


@op("GRU", since=3, widen_half=True, shape=layer_shapes, rows=_rows)
def gru(
    xp: Namespace, *inputs: Any, linear_before_reset: int = 0, **attributes: Any
) -> tuple[Array, ...]:
    layer = _Layer(xp, 3, ["sigmoid", "tanh"], *inputs, **attributes)
    matmul, kernels, last = xp.kernels.gemm.matmul, xp.kernels.recurrent, 2 * layer.hidden
    for direction in range(len(layer.functions)):
        weights, (bias, state_bias) = layer.r[direction].T, layer.bias[direction].copy()
        bias[:last] += state_bias[:last]  # the last gate's may come under the reset
        for step in layer.steps(direction, bias):
            if linear_before_reset:
                recurrent, candidate = matmul(xp, step.state, weights), None
            else:
                recurrent = matmul(xp, step.state, weights[:, :last])
                reset = kernels.gru_reset(xp, step, recurrent)
                candidate = matmul(xp, reset, weights[:, last:])
            kernels.gru_step(xp, step, recurrent, candidate, state_bias[last:])
    return layer.results()


@op("LSTM", widen_half=True, shape=layer_shapes, rows=_rows)
def lstm(
    xp: Namespace,
    *inputs: Any,
    input_forget: int = 0,
    rounded: Callable[[Array], Array] = lambda state: state,
    **attributes: Any,
) -> tuple[Array, ...]:
    """`rounded` gives the state as its matrix product sees it, for the quantised form."""
    layer = _Layer(xp, 4, ["sigmoid", "tanh", "tanh"], *inputs[:6], **attributes)
    initial_c, peepholes = (*inputs[6:], None, None)[:2]
    cells = layer.initial("initial_c", initial_c)
    check_shape("P", peepholes, (len(cells), 3 * layer.hidden))
    for direction, functions in enumerate(layer.functions):
        weights, functions[2] = layer.r[direction].T, functions[2]._replace(clip=math.inf)
        peeps = None if peepholes is None else peepholes[direction].reshape(3, layer.hidden).copy()
        options = cells[direction], peeps, bool(input_forget)
        for step in layer.steps(direction, layer.bias[direction].sum(axis=0)):
            recurrent = xp.kernels.gemm.matmul(xp, rounded(step.state), weights)
            xp.kernels.recurrent.lstm_step(xp, step, recurrent, *options)
    return layer.results(cells)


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
        bias = xp.zeros((directions, 2 * units), x.dtype) if bias is None else bias
        self.bias = bias.reshape(directions, 2, units)
        self.states = self.initial("initial_h", initial_h)
        self.y = xp.empty((time, directions, batch, self.hidden), x.dtype)
        self.active = None  # [time, batch, 1]
        if lengths is not None:
            xp.require((lengths >= 0) & (lengths <= time), f"a length is outside [0, {time}]")
            self.active = xp.arange(time).reshape(time, 1, 1) < lengths.reshape(batch, 1)

    def initial(self, name: str, state: Array | None) -> Array:
        """A state of shape [direction, batch, hidden] that the steps may write to."""
        directions, batch = len(self.backwards), self.x.shape[1]
        if state is None:
            return self.xp.zeros((directions, batch, self.hidden), self.x.dtype)
        leading = (batch, directions) if self.batch_first else (directions, batch)
        check_shape(name, state, (*leading, self.hidden))
        return (state.swapaxes(0, 1) if self.batch_first else state).copy(order="C")

    def steps(self, direction: int, bias: Array) -> Iterator[TimeStep]:
        """Backwards, a short sequence idles until its last step comes, so none is ever reversed."""
        inputs = self.xp.kernels.gemm.matmul(self.xp, self.x, self.w[direction].T)
        inputs += bias
        state, y, times = self.states[direction], self.y[:, direction], range(len(inputs))
        for t in reversed(times) if self.backwards[direction] else times:
            active = None if self.active is None else self.active[t]
            yield TimeStep(inputs[t], state, y[t], active, self.functions[direction])

    def results(self, *more_states: Array) -> tuple[Array, ...]:
        states = [self.states, *more_states]
        if self.active is not None and len(self.active):  # an empty sequence ends in zeros
            states = [self.xp.where(self.active[0], state, 0) for state in states]
        if self.batch_first:
            return self.y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)
        return self.y, *states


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
