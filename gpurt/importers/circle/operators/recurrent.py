"""The sequence LSTM. ONNX's LSTM cannot clip, normalise or project its cell, so this is a Scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.importers.circle import quantisation, rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.operators import activations
from gpurt.importers.circle.registry import builds
from gpurt.importers.circle.values import Value

_GATES = ("input", "forget", "cell", "output")
_ROLES = [
    "input",
    *(f"input_to_{gate}_weights" for gate in _GATES),
    *(f"recurrent_to_{gate}_weights" for gate in _GATES),
    *(f"cell_to_{gate}_weights" for gate in ("input", "forget", "output")),
    *(f"{gate}_gate_bias" for gate in _GATES),
    "projection_weights",
    "projection_bias",
    "output_state",
    "cell_state",
    *(f"{gate}_layer_norm_weights" for gate in _GATES),
]
_SIGNATURE = " ".join(["input", *(f"{role}?" for role in _ROLES[1:])])
_NORM_EPSILON = 1e-8


def _gates(given: dict[str, Value]) -> Sequence[str]:
    """Without an input gate, the cell takes in as much as it forgets."""
    return _GATES if "input_to_input_weights" in given else _GATES[1:]


def _check(op: Operator, given: dict[str, Value]) -> None:
    options = op.options
    if options.diagonalRecurrentTensors:
        raise UnsupportedError("diagonal_recurrent_tensors is not supported")
    rules.require(min(options.cellClip, options.projClip) >= 0, "a clip must not be negative")
    for gate in _gates(given):
        for role in f"input_to_{gate}_weights", f"recurrent_to_{gate}_weights", f"{gate}_gate_bias":
            rules.require(role in given, f"its input {role} is missing")
    rules.require_real(**given)
    rules.require_rank(3, input=given["input"])
    recurrent = given["recurrent_to_output_weights"]
    rules.require_rank(2, recurrent_to_output_weights=recurrent)
    cells, width = recurrent.shape
    rules.require(cells and width, "its weights must have a fixed shape, and not be empty")
    projects = "projection_weights" in given
    rules.require(projects or cells == width, "only a projection can change the output's width")

    batch = given["input"].shape[1 if options.timeMajor else 0]
    shapes = {
        "input_to": (cells, given["input"].shape[2]),
        "recurrent_to": (cells, width),
        "projection_weights": (width, cells),
        "projection_bias": (width,),
        "output_state": (batch, width),
        "cell_state": (batch, cells),
    }
    for role in list(given)[1:]:
        shape = next((s for prefix, s in shapes.items() if role.startswith(prefix)), (cells,))
        rules.require_shape(shape, **{role: given[role]})


@builds("UNIDIRECTIONAL_SEQUENCE_LSTM", _SIGNATURE)
def _lstm(g: Emitter, op: Operator, *inputs: Value | None) -> Value:
    given = {role: x for role, x in zip(_ROLES, inputs, strict=True) if x}
    _check(op, given)
    gates, swap = _gates(given), (0, 1, 2) if op.options.timeMajor else (1, 0, 2)
    x = given["input"].transposed(swap)
    cells, width = given["recurrent_to_output_weights"].shape

    def side_by_side(source: str) -> Value:
        weights = [given[f"{source}_to_{gate}_weights"].transposed((1, 0)) for gate in gates]
        return g.op("Concat", *weights, axis=1)

    def initial(role: str, length: int | None) -> Value:
        shape = g.join(g.lengths(x, [1]), [length or 0])
        return given.get(role) or g.op("Expand", np.zeros((), x.dtype), shape)

    recurrent = side_by_side("recurrent")

    def step(output: Value, cell: Value, from_input: Value) -> tuple[Value, Value]:
        sums = g.op("Add", from_input, g.op("MatMul", output, recurrent))
        parts = g.ops(len(gates), "Split", sums, axis=1, num_outputs=len(gates))
        output, cell = _cell(g, op, given, dict(zip(gates, parts, strict=True)), cell)
        return _as_stored(g, op, "output_state", output), _as_stored(g, op, "cell_state", cell)

    states = initial("output_state", width), initial("cell_state", cells)
    return g.scan(step, states, g.op("MatMul", x, side_by_side("input"))).transposed(swap)


def _cell(
    g: Emitter, op: Operator, given: dict[str, Value], sums: dict[str, Value], cell: Value
) -> tuple[Value, Value]:
    """One step's output and cell state, from each gate's weighted sum."""
    activation = op.options.fusedActivationFunction

    def gate(name: str, cell: Value) -> Value:
        total, bias = sums[name], given[f"{name}_gate_bias"]
        if peephole := given.get(f"cell_to_{name}_weights"):
            total = g.op("Add", total, g.op("Mul", cell, peephole))
        if gain := given.get(f"{name}_layer_norm_weights"):
            total = g.op("LayerNormalization", total, gain, bias, epsilon=_NORM_EPSILON)
        else:
            total = g.op("Add", total, bias)
        return activations.apply(g, activation, total) if name == "cell" else g.op("Sigmoid", total)

    def clipped(x: Value, bound: float) -> Value:
        return g.op("Clip", x, -bound, bound) if bound else x

    keep = gate("forget", cell)
    admit = gate("input", cell) if "input" in sums else g.op("Sub", 1, keep)
    cell = g.op("Add", g.op("Mul", keep, cell), g.op("Mul", admit, gate("cell", cell)))
    cell = clipped(cell, op.options.cellClip)
    output = g.op("Mul", gate("output", cell), activations.apply(g, activation, cell))
    if projection := given.get("projection_weights"):
        output = g.op("MatMul", output, projection.transposed((1, 0)))
        if bias := given.get("projection_bias"):
            output = g.op("Add", output, bias)
        output = clipped(output, op.options.projClip)
    return output, cell


def _as_stored(g: Emitter, op: Operator, role: str, state: Value) -> Value:
    """A quantised state is rounded, and saturates, between one step and the next."""
    tensor = op.inputs[_ROLES.index(role)]
    if tensor is None or (scale := tensor.quantisation) is None:
        return state
    return quantisation.rounded(g, state, scale)
