"""Multiply by 2-bit and 4-bit weights behind DequantizeLinear as they are, without widening."""

from __future__ import annotations

from typing import NamedTuple, cast

import ml_dtypes
import numpy as np

from gpurt import dtypes
from gpurt.devices.packed import CHUNK
from gpurt.graph import Graph, Node, frozen
from gpurt.ops import narrow
from gpurt.ops.binding import HOST
from gpurt.passes.matching.patterns import Patterns, rewritten

_PRODUCTS = "MatMul", "Gemm"


class _Weights(NamedTuple):
    widen: Node
    dequantize: Node
    by_columns: bool  # whether the axis that is packed is the one that the product sums over
    depth: int
    block_size: int
    scales: np.ndarray  # [columns, blocks]
    zero_points: np.ndarray  # likewise


def store_by_columns(graph: Graph) -> Graph:
    """Lay these weights out as the packed product reads them, so that no plan needs a copy.

    This is for a whole model, in which every value keeps its name.
    """
    return rewritten(graph, _transpose, *_PRODUCTS) if _has_narrow_weights(graph) else graph


def multiply_packed(graph: Graph) -> Graph:
    return rewritten(graph, _rewrite, *_PRODUCTS) if _has_narrow_weights(graph) else graph


def _has_narrow_weights(graph: Graph) -> bool:
    return any(node.op_type == "Widen" for node in graph.nodes)


def _transpose(patterns: Patterns, product: Node) -> None:
    if not (weights := _match(patterns, product)) or weights.by_columns:
        return
    graph, widen = patterns.graph, weights.widen
    (words,), (name,), code = widen.inputs, widen.outputs, widen.attributes["dtype"]
    if weights.depth * (bits := dtypes.bits(code)) % 8 or not patterns.is_private(name):
        return
    codes = narrow.splitter(HOST, bits)(graph.constants.pop(words))
    stored = graph.add_constant(name, narrow.packed(codes.T, bits))
    builder = patterns.replace(widen, widen)
    builder.emit("Transpose", builder.like(widen, [stored], [code]), name, perm=(1, 0))
    if (scales := graph.constants[weights.dequantize.inputs[1]]).ndim == 2:
        graph.constants[weights.dequantize.inputs[1]] = frozen(np.asfortranarray(scales))


def _rewrite(patterns: Patterns, product: Node) -> None:
    if not (weights := _match(patterns, product)) or not weights.by_columns:
        return
    graph, (widen, dequantize, _, depth, block_size, scales, zero_points) = patterns.graph, weights
    (words,), code = widen.inputs, widen.attributes["dtype"]
    bits = dtypes.bits(code)
    if missing := (scales.shape[1] * block_size - depth) * bits // 8:
        words = graph.add_constant(words, np.pad(graph.constants[words], [(0, 0), (0, missing)]))
    scale = graph.add_constant("scales", np.ascontiguousarray(scales))
    inputs = [product.inputs[0], words, scale, "", ""]
    zero_codes = (zero_points.astype(np.int8) - ml_dtypes.iinfo(code).min).view(np.uint8)
    if (zero_codes != 2 ** (bits - 1)).any():
        inputs[3] = graph.add_constant("zero_points", narrow.packed(zero_codes, bits))
    attributes = {"K": depth, "N": len(scales), "bits": bits, "block_size": block_size}
    packed = Node("MatMulNBits", (), (), attributes, "com.microsoft")
    builder = patterns.replace(product, product, dequantize)
    builder.like(packed, [*inputs, *product.inputs[2:]], product.outputs)


def _match(patterns: Patterns, product: Node) -> _Weights | None:
    name, outer = _before_transpose(patterns, product.inputs[1])
    if (dequantize := patterns.producer(name, "DequantizeLinear")) is None:
        return None
    name, inner = _before_transpose(patterns, dequantize.inputs[0])
    graph, widen = patterns.graph, patterns.producer(name, "Widen")
    if not widen or not graph.constants.keys() >= {*widen.inputs, dequantize.inputs[1]}:
        return None
    stored, scale = graph.tensor(name), graph.tensor(dequantize.inputs[1])
    if stored.rank != 2 or dtypes.storage(stored.dtype).kind == "f":
        return None
    depth_axis = int(outer != bool(product.attributes.get("transB")))  # of what is dequantised
    by_columns, shape = depth_axis != inner, cast(tuple[int, int], stored.shape)
    columns, depth = shape if by_columns else shape[::-1]
    if scale.dtype != patterns.dtype(product.outputs[0]) or not _is_plain(graph, product, columns):
        return None
    parameters = _parameters(patterns, dequantize, depth_axis, columns, depth)
    return _Weights(widen, dequantize, by_columns, depth, *parameters) if parameters else None


def _before_transpose(patterns: Patterns, name: str) -> tuple[str, bool]:
    node = patterns.producer(name, "Transpose")
    if node and node.attributes.get("perm") in (None, (1, 0)):
        return node.inputs[0], True
    return name, False


def _is_plain(graph: Graph, product: Node, columns: int) -> bool:
    """Whether it is `x @ weights`, perhaps with a bias for each column."""
    if product.op_type == "MatMul":
        return True
    x, _, bias = (*product.inputs, "")[:3]
    settings = [product.attributes[name] for name in ("alpha", "beta", "transA")]
    fits = not bias or graph.tensor(bias).shape == (columns,)
    return settings == [1, 1, 0] and graph.tensor(x).rank == 2 and fits


def _parameters(
    patterns: Patterns, dequantize: Node, depth_axis: int, columns: int, depth: int
) -> tuple[int, np.ndarray, np.ndarray] | None:
    """The block size, scales and zero points, if blocks are whole chunks of a column."""
    axis, given = dequantize.attributes.get("axis", 1), dequantize.attributes.get("block_size", 0)
    whole = -(-depth // CHUNK) * CHUNK
    block_size = min(given or whole, whole)
    if not -2 <= axis < 2 or block_size < 0 or block_size % CHUNK:
        return None
    down, shape, arrays = axis % 2 == depth_axis, (columns, -(-depth // block_size)), []
    for name in filter(None, dequantize.inputs[1:]):
        if (array := _value(patterns, name)) is None:
            return None
        if array.size == 1 and array.ndim <= 1:
            arrays.append(np.broadcast_to(array, shape))
        elif not given and not down and array.ndim == 1:
            arrays.append(array[:, None])
        elif given and down:
            arrays.append(array if depth_axis else array.T)
        else:
            return None
    if any(array.shape != shape for array in arrays):
        return None
    scales, zero_points = [*arrays, np.zeros(shape, np.int8)][:2]
    return block_size, scales, zero_points


def _value(patterns: Patterns, name: str) -> np.ndarray | None:
    """A constant, which may be stored narrow."""
    constants, widen = patterns.graph.constants, patterns.producer(name, "Widen")
    if widen and widen.inputs[0] in constants:
        return narrow.widen(HOST, **widen.attributes)(constants[widen.inputs[0]])
    return constants.get(name)
