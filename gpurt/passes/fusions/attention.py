"""Make one node of `softmax(q @ k * scale + mask) @ v`, however it is scaled and masked.

The reshapes and transposes around it stay. They only make views: the kernels take any strides, and
lay their result out so that joining the heads again copies nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gpurt.dtypes import FLOAT32, HALVES, to_onnx
from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.passes.matching.patterns import Patterns, either_way, rewritten

_MAX_STEPS = 8  # between the product and the softmax
_SCALES = (1e-12, 1e12)  # beyond these, the order of the multiplications decides what overflows


@dataclass(frozen=True)
class _Scores:
    """`where(choice == keep_if, product * scale, fill) + sum(biases)`."""

    product: Node
    scale: float = 1.0
    late_scales: list[Node] = field(default_factory=list)  # by numbers that only a run knows
    choice: str = ""
    keep_if: bool = True
    fill: float = 0.0
    biases: list[str] = field(default_factory=list)


def fuse_attention(graph: Graph) -> Graph:
    return rewritten(graph, _fuse, "MatMul")


def _fuse(patterns: Patterns, mix: Node) -> None:
    blanking = _row_blanking(patterns, mix)
    weights = blanking.inputs[2] if blanking else mix.inputs[0]
    softmax, zero_nans = _softmax_behind(patterns, weights)
    if not softmax or not (scores := _scores(patterns, softmax.inputs[0], _MAX_STEPS)):
        return
    draft = Builder(patterns.graph, softmax.origins, nodes=[])
    dtype = patterns.dtype(scores.product.outputs[0])
    v, *biases = (_in_type(patterns, x, dtype, draft) for x in (mix.inputs[1], *scores.biases))
    if not all([v, *biases]):
        return
    (q, q_scale), (kt, k_scale) = (_unscaled(patterns, x, draft) for x in scores.product.inputs)
    scale = scores.scale * q_scale * k_scale
    if not _SCALES[0] < abs(scale) < _SCALES[1]:
        return
    for step in scores.late_scales:  # the queries are far fewer than the scores
        q = draft.emit(step.op_type, [q, step.inputs[1]])
    bias, *others = biases or [""]
    for other in others:
        bias = draft.emit("Add", [bias, other])
    builder = patterns.replace(mix, softmax, scores.product, mix)
    builder.nodes += draft.nodes
    settings = {"scale": scale, "keep_if": scores.keep_if, "fill": scores.fill}
    settings |= {"axis": softmax.attributes["axis"], "flatten": softmax.version < 13}
    y = builder.emit(
        "FusedAttention", [q, kt, v, scores.choice, bias], **settings, zero_nans=zero_nans
    )
    if (wanted := patterns.dtype(mix.outputs[0])) != dtype:
        y = builder.emit("Cast", [y], wanted, to=to_onnx(wanted))
    if blanking:
        builder.like(blanking, [*blanking.inputs[:2], y], [wanted])
    builder.nodes[-1] = replace(builder.nodes[-1], outputs=mix.outputs)


def _in_type(patterns: Patterns, name: str, dtype: np.dtype, builder: Builder) -> str:
    """The same numbers in the queries' type, or "". PyTorch's mask widens all that follows."""
    if patterns.dtype(name) == dtype:
        return name
    if dtype not in HALVES or patterns.dtype(name) != FLOAT32:
        return ""
    if cast := patterns.producer(name, "Cast"):
        return cast.inputs[0] if patterns.dtype(cast.inputs[0]) == dtype else ""
    where = patterns.producer(name, "Where")
    if where and {patterns.scalar(x, 1) for x in where.inputs[1:]} <= {0, -math.inf}:
        return builder.emit("Cast", [name], dtype, to=to_onnx(dtype))
    return ""


def _row_blanking(patterns: Patterns, mix: Node) -> Node | None:
    """A Where that zeroes whole rows of the weights, and could as well zero those of the result."""
    where = patterns.private_producer(mix.inputs[0], "Where")
    if not where or patterns.scalar(where.inputs[1], 1) != 0:
        return None
    condition, values = map(patterns.graph.tensor, (where.inputs[0], mix.inputs[1]))
    by_rows = (condition.shape or ())[-1:] == (1,) and (values.rank or 0) > 1
    return where if by_rows and not patterns.producer(where.inputs[0], "IsNaN") else None


def _softmax_behind(patterns: Patterns, name: str) -> tuple[Node | None, bool]:
    """The softmax that the weights come from, and whether its NaNs are made zero on the way."""
    name = _uncast(patterns, name)
    if not (guard := patterns.private_producer(name, "Where")):
        return patterns.private_producer(name, "Softmax"), False
    test, weights = patterns.private_producer(guard.inputs[0], "IsNaN"), guard.inputs[2]
    if not test or test.inputs[0] != weights or patterns.scalar(guard.inputs[1], 1) != 0:
        return None, False
    unshared = len(patterns.readers[weights]) == 2 and not patterns.is_output(weights)
    return patterns.producer(weights, "Softmax") if unshared else None, True


def _uncast(patterns: Patterns, name: str) -> str:
    """16-bit models take the softmax in float32, as the kernels do anyway."""
    while cast := patterns.private_producer(name, "Cast"):
        types = {patterns.dtype(name), patterns.dtype(cast.inputs[0])}
        if FLOAT32 not in types or types.isdisjoint(HALVES):
            break
        name = cast.inputs[0]
    return name


def _scores(patterns: Patterns, name: str, steps: int) -> _Scores | None:
    name = _uncast(patterns, name)
    node = patterns.private_producer(name, "MatMul", "Add", "Mul", "Div", "Where")
    if not node or not steps or not patterns.is_float(name):
        return None
    if node.op_type == "MatMul":
        return _Scores(node)
    if node.op_type == "Add":
        for x, bias in either_way(node):
            if inner := _scores(patterns, x, steps - 1):
                return replace(inner, biases=[*inner.biases, bias])
        return None
    if node.op_type == "Where":
        keep_if = node.inputs[2] in patterns.graph.constants
        x, filler = node.inputs[1:] if keep_if else node.inputs[:0:-1]
        inner, fill = _scores(patterns, x, steps - 1), patterns.scalar(filler, 1)
        if not inner or fill is None or inner.choice or inner.biases:
            return None
        return replace(inner, choice=node.inputs[0], keep_if=keep_if, fill=fill)

    x, factor = _scaling(patterns, node) or (node.inputs[0], None)
    if not (inner := _scores(patterns, x, steps - 1)) or inner.choice or inner.biases:
        return None
    if factor is not None:
        return replace(inner, scale=inner.scale * factor)
    number = patterns.graph.tensor(node.inputs[1])
    if number.shape not in ((), (1,)) or number.dtype != patterns.dtype(inner.product.outputs[0]):
        return None
    return replace(inner, late_scales=[*inner.late_scales, node])


def _scaling(patterns: Patterns, node: Node) -> tuple[str, float] | None:
    """The operand and the factor, if the node multiplies or divides by a constant."""
    for x, constant in either_way(node)[: 2 if node.op_type == "Mul" else 1]:
        number = patterns.scalar(constant, patterns.graph.tensor(x).rank)
        if number and math.isfinite(number):
            return x, number if node.op_type == "Mul" else 1 / number
    return None


def _unscaled(patterns: Patterns, name: str, builder: Builder) -> tuple[str, float]:
    """The operand without a constant factor that it has, even from before a transpose."""
    node = patterns.private_producer(name, "Mul", "Div")
    if node and (scaling := _scaling(patterns, node)):
        return scaling
    if turn := patterns.private_producer(name, "Transpose"):
        x, factor = _unscaled(patterns, turn.inputs[0], builder)
        if x != turn.inputs[0]:
            return builder.like(turn, [x], [None])[0], factor
    return name, 1.0
