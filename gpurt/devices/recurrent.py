"""What the recurrent operators tell a device about a layer, or one step of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpurt.devices import Array, Namespace

# Each activation's default alpha and beta, as far as it has them. `recurrent.cu` has this order.
ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
    "softsign": (),
    "softplus": (),
}


class Function(NamedTuple):
    """An activation, applied to its argument clamped to [-clip, clip]."""

    name: str
    alpha: float
    beta: float
    clip: float


class TimeStep(NamedTuple):
    """One time step of a batch. A step function writes `output`, and updates `state`, in place.

    A row that is not `active` is past the end of its sequence: it keeps its state, and outputs 0.
    """

    inputs: Array  # [batch, gates * hidden]: the input's share of the gates, with the biases
    state: Array  # [batch, hidden]
    output: Array  # [batch, hidden]
    active: Array | None  # [batch, 1]
    functions: Sequence[Function]


class Recurrence(NamedTuple):
    """A whole layer with the usual activations, checked. Its count of gates tells its kind."""

    x: Array  # [time, batch, features]
    w: Array
    r: Array
    bias: Array | None
    lengths: Array | None
    initial: Sequence[Array | None]  # [direction, batch, hidden]: the state, and an LSTM's cell
    backwards: Sequence[bool]
    linear_before_reset: bool


def check_lengths(xp: Namespace, lengths: Array, time: int) -> None:
    xp.require((lengths >= 0) & (lengths <= time), f"a length is outside [0, {time}]")
