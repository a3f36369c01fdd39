"""Do for products with packed weights what `matmuls.py` and `layers.py` do for plain ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt.devices.packed import CHUNK
from gpurt.graph import Graph, Node
from gpurt.ops import narrow
from gpurt.ops.binding import HOST
from gpurt.ops.registry import operator_of
from gpurt.passes.matching.patterns import Patterns, rewritten

_MAX_MERGED = 8 << 20  # weights; a merged matrix is a copy, and larger ones keep any device busy
_GROUPS, _BIAS = 4, 5  # among the inputs


def fuse_packed_products(graph: Graph) -> Graph:
    for rewrite in _sort_groups, _take_bias, _merge_siblings:
        graph = rewritten(graph, rewrite, "MatMulNBits")
    return graph


def _inputs(product: Node) -> list[str]:
    return [*product.inputs, "", "", ""][: _BIAS + 1]


def _layout(product: Node) -> tuple[int, int, int]:
    settings = product.attributes
    return settings["K"], settings.get("bits", 4), settings["block_size"]


def _sort_groups(patterns: Patterns, product: Node) -> None:
    """With `g_idx`, a block's weights lie apart. Permuting both operands brings them together."""
    graph, inputs, (depth, bits, block_size) = patterns.graph, _inputs(product), _layout(product)
    words, groups = (graph.constants.get(inputs[i]) for i in (1, _GROUPS))
    if words is None or groups is None or groups.shape != (depth,):
        return
    order, blocks = np.argsort(groups, kind="stable"), -(-depth // block_size)
    if (groups[order] != np.arange(depth) // block_size).any():
        return
    if 8 * words.size != product.attributes["N"] * blocks * block_size * bits:
        return
    shuffled, last = (groups[order] != groups).any(), (graph.tensor(inputs[0]).shape or ())[-1:]
    if block_size % CHUNK or (shuffled and last != (depth,)):
        return
    builder, inputs[_GROUPS] = patterns.replace(product, product), ""
    if shuffled:
        codes = narrow.splitter(HOST, bits)(words.reshape(product.attributes["N"], -1)).copy()
        codes[:, :depth] = codes[:, order]
        inputs[0] = builder.emit("Gather", [inputs[0], graph.add_constant("order", order)], axis=-1)
        inputs[1] = graph.add_constant(inputs[1], narrow.packed(codes, bits))
    builder.like(product, inputs, product.outputs)


def _take_bias(patterns: Patterns, product: Node) -> None:
    inputs, add = _inputs(product), patterns.only_reader(product.outputs[0], "Add")
    if inputs[_BIAS] or not add or not (biased := patterns.bias(add)):
        return
    # An elementwise chain that goes on takes the bias along for nothing.
    if any(operator_of(node).elementwise for node in patterns.readers[add.outputs[0]]):
        return
    if patterns.graph.constants[biased[1]].shape == (product.attributes["N"],):
        patterns.replace(product)
        patterns.replace(add, product, add).like(product, [*inputs[:_BIAS], biased[1]], add.outputs)


def _merge_siblings(patterns: Patterns, first: Node) -> None:
    graph, x = patterns.graph, first.inputs[0]
    if patterns.is_replaced(first) or not (form := _form(graph, first)):
        return
    products = (n for n in patterns.readers[x] if n.op_type == first.op_type and n.inputs[0] == x)
    siblings = [node for node in products if _form(graph, node) == form]
    widths = [node.attributes["N"] for node in siblings]
    if len(siblings) < 2 or sum(widths) * first.attributes["K"] > _MAX_MERGED:
        return

    def joined(*names: str) -> str:
        if not names[0]:
            return ""
        parts = [
            graph.constants[name].reshape(n, -1) for name, n in zip(names, widths, strict=True)
        ]
        return graph.add_constant(names[0], np.concatenate(parts).squeeze())

    for node in siblings:
        patterns.replace(node)
    builder = patterns.replace(first, *siblings)
    merged = replace(first, attributes=first.attributes | {"N": sum(widths)}, origins=())
    (wide,) = builder.like(merged, [x, *map(joined, *[_inputs(n)[1:] for n in siblings])], [None])
    sizes = graph.add_constant("widths", np.array(widths))
    builder.emit_many("Split", [wide, sizes], [node.outputs[0] for node in siblings], axis=-1)


def _form(graph: Graph, product: Node) -> list[object] | None:
    """What products share if their constants can be joined, column after column."""
    inputs, columns = _inputs(product), product.attributes["N"]
    arrays = {i: graph.constants.get(name) for i, name in enumerate(inputs) if i and name}
    form: list[object] = [_layout(product)]
    for i, array in arrays.items():
        if array is None or i == _GROUPS or not array.size or array.size % columns:
            return None
        if array.ndim > 1 and len(array) != columns:
            return None
        form.append((i, array.dtype, array.size // columns))
    return form
