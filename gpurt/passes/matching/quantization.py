"""Read the scales, zero points and weights of a quantised graph, before constants are folded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpurt.dtypes import FLOAT32
from gpurt.graph import Node
from gpurt.ops.binding import evaluate
from gpurt.passes.matching.patterns import Patterns

BYTES = np.dtype(np.int8), np.dtype(np.uint8)

_QUANTIZERS = "QuantizeLinear", "DequantizeLinear"
_ON_CONSTANTS = (*_QUANTIZERS, "Cast", "Clip", "Mul", "Reshape", "Squeeze", "Transpose")
_DEPTH = 4  # nodes between a file's constant and its use


class Coding(NamedTuple):
    """How a whole tensor is stored in eight bits: `real = (code - zero) * scale`."""

    scale: float
    zero: int
    dtype: np.dtype


def constant(patterns: Patterns, name: str, depth: int = _DEPTH) -> np.ndarray | None:
    """A constant, or what exporters compute from some: weights that they quantise in the graph."""
    if name in patterns.graph.constants or not depth:
        return patterns.graph.constants.get(name)
    if (node := patterns.producer(name, *_ON_CONSTANTS)) is None:
        return None
    inputs = []
    for source in node.inputs:
        inputs.append(constant(patterns, source, depth - 1))
        if source and inputs[-1] is None:
            return None
    results = evaluate(node, patterns.graph, inputs)
    return results[0] if results else None


def is_single(patterns: Patterns, name: str, dtype: np.dtype) -> bool:
    """Whether a parameter is one number of this type. It need not be constant."""
    type_ = patterns.graph.tensor(name)
    return type_.dtype == dtype and type_.shape in ((), (1,))


def coding(patterns: Patterns, codes: str, scale: str, zero: str = "") -> Coding | None:
    """None unless it is constant, and the scale so ordinary that codes survive a round trip."""
    dtype, given = patterns.dtype(codes), {scale: FLOAT32}
    given |= {zero: dtype} if zero else {}
    if dtype not in BYTES or not all(is_single(patterns, *item) for item in given.items()):
        return None
    step, offset = constant(patterns, scale), constant(patterns, zero) if zero else np.zeros(())
    if step is None or offset is None or not 1e-30 < step.item() < 1e30:
        return None
    return Coding(step.item(), int(offset.item()), dtype)


def coding_of(patterns: Patterns, node: Node) -> Coding | None:
    """That of a QuantizeLinear or a DequantizeLinear whose real numbers are float32."""
    ends = node.inputs[0], node.outputs[0]
    real, codes = ends if node.op_type == "QuantizeLinear" else ends[::-1]
    if patterns.dtype(real) != FLOAT32 or node.attributes.get("precision", 0) > 1:
        return None
    return coding(patterns, codes, *node.inputs[1:])


def per_filter(array: np.ndarray | None, filters: int, after: int = 0) -> np.ndarray | None:
    """As a vector, what broadcasts along an axis of `filters` that has `after` axes after it."""
    if array is None:
        return None
    if array.size != 1 and array.shape[-1 - after :] != (filters, *[1] * after):
        return None
    return np.broadcast_to(array.ravel(), filters).copy() if array.size in (1, filters) else None
