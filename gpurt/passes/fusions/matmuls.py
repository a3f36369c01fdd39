"""Spell matrix products as plain MatMuls for the other fusions, and merge those on one input."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from gpurt.errors import Error
from gpurt.graph import Graph, Node, fresh_name
from gpurt.ops.einsum import parse
from gpurt.passes.matching.patterns import Patterns, rewritten
from gpurt.passes.rewrites.prune import prune

# A merged matrix is a copy, and larger ones keep any device busy by themselves.
_MAX_MERGED_BYTES = 32 << 20
_MAX_SMALL_BYTES = 4 << 20


def plain_products(graph: Graph) -> Graph:
    graph = prune(rewritten(graph, _split_gemm, "Gemm"))
    return rewritten(rewritten(graph, _keep_batch, "MatMul"), _spell_out_einsum, "Einsum")


def _split_gemm(patterns: Patterns, gemm: Node) -> None:
    """A bias that has a node of its own can join the activation or the norm that follows."""
    graph, settings, (x, matrix, bias) = patterns.graph, gemm.attributes, (*gemm.inputs, "")[:3]
    if (settings["alpha"], settings["beta"], settings["transA"]) != (1, 1, 0):
        return
    if graph.tensor(x).rank != 2 or (weights := _matrix(patterns, matrix)) is None:
        return
    weights = weights.T if settings["transB"] else weights
    vector = graph.constants.get(bias)
    if vector is None or vector.shape != weights.shape[1:]:
        return
    # Exporters flatten a batch for Gemm, and restore it afterwards. The bias can wait until then.
    reshape = patterns.only_reader(gemm.outputs[0], "Reshape")
    if reshape and (graph.tensor(reshape.outputs[0]).shape or ())[-1:] != weights.shape[1:]:
        reshape = None
    builder = patterns.replace(reshape or gemm, gemm)
    if settings["transB"] and matrix in graph.constants:
        matrix = graph.add_constant(matrix, weights)
    elif settings["transB"]:
        matrix = builder.emit("Transpose", [matrix], perm=(1, 0))
    product = builder.emit("MatMul", [x, matrix])
    if reshape:
        (product,) = builder.like(reshape, [product, *reshape.inputs[1:]], [None])
    builder.emit("Add", [product, bias], *(reshape or gemm).outputs)


def _keep_batch(patterns: Patterns, product: Node) -> None:
    """MatMul needs no flat batch, and without one its result goes straight to its bias."""
    graph, (rows, matrix) = patterns.graph, product.inputs
    flatten = patterns.producer(rows, "Reshape", "Flatten")
    restore = patterns.only_reader(product.outputs[0], "Reshape")
    if not flatten or not restore or (weights := _matrix(patterns, matrix)) is None:
        return
    x, shape = flatten.inputs[0], graph.tensor(restore.outputs[0]).shape or ()
    if ((graph.tensor(rows).shape or ())[-1:] + shape[-1:]) != weights.shape:
        return
    fits, target = (*shape[:-1], len(weights)), graph.constants.get(restore.inputs[-1])
    if graph.tensor(x).shape == fits:
        patterns.replace(restore, product).emit("MatMul", [x, matrix], *restore.outputs)
    elif target is not None and target.all() and target[-1] > 0:
        builder = patterns.replace(restore, product, restore)
        lengths = graph.add_constant("shape", np.append(target[:-1], len(weights)))
        (x,) = builder.like(restore, [x, lengths], [None])
        builder.emit("MatMul", [x, matrix], *restore.outputs)


def _matrix(patterns: Patterns, name: str) -> np.ndarray | None:
    """A constant matrix, which may be stored as bfloat16, and then also transposed in each run."""
    constants, turn = patterns.graph.constants, patterns.producer(name, "Transpose")
    if turn and turn.attributes.get("perm") in (None, (1, 0)):
        return None if (inner := _matrix(patterns, turn.inputs[0])) is None else inner.T
    widen = patterns.producer(name, "Widen")
    array = constants.get(widen.inputs[0] if widen and patterns.is_float(name) else name)
    if array is None or array.ndim != 2:
        return None
    return array.view(patterns.dtype(name)) if widen else array


def _spell_out_einsum(patterns: Patterns, einsum: Node) -> None:
    """Keras writes attention's two products as Einsums."""
    equation = einsum.attributes["equation"]
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    if len(einsum.inputs) != 2 or "." in equation:
        return
    try:
        terms, output = parse(equation, tuple(map(len, terms)))
    except Error:
        return
    types = [patterns.graph.tensor(name) for name in einsum.inputs]
    if [type_.rank for type_ in types] != [len(set(term)) for term in terms]:
        return
    batch = [label for label in output if label in terms[0] and label in terms[1]]
    sides = [label for label in output if label not in batch]
    inner = sorted(set(terms[0] + terms[1]).difference(output))
    if len(sides) != 2 or len(inner) != 1 or any(len(term) != len(batch) + 2 for term in terms):
        return
    first = 0 if sides[0] in terms[0] else 1
    orders = {first: [*batch, sides[0], *inner], 1 - first: [*batch, *inner, sides[1]]}
    if any(sorted(order) != sorted(terms[i]) for i, order in orders.items()):
        return
    # Einsum would broadcast an inner length of 1, which MatMul refuses.
    depths = {(t.shape or ())[term.index(inner[0])] for t, term in zip(types, terms, strict=True)}
    if len(depths) > 1 and not any(patterns.producer(name, "Softmax") for name in einsum.inputs):
        return

    builder = patterns.replace(einsum, einsum)

    def arranged(name: str, labels: list[str], order: list[str]) -> str:
        perm = tuple(map(labels.index, order))
        return name if labels == order else builder.emit("Transpose", [name], perm=perm)

    operands = [arranged(einsum.inputs[i], list(terms[i]), order) for i, order in orders.items()]
    arranged(builder.emit("MatMul", operands), batch + sides, list(output))
    builder.nodes[-1] = replace(builder.nodes[-1], outputs=einsum.outputs)


def merge_products(graph: Graph, most: int = _MAX_MERGED_BYTES) -> Graph:
    """One wide product, such as Q, K and V together, takes fewer launches and reads `x` once."""
    return rewritten(graph, partial(_merge_siblings, most=most, made={}), "MatMul")


def merge_small_products(graph: Graph) -> Graph:
    """On the CPU, the copy lies beside the model's own weights, and saves only a call."""
    return merge_products(graph, _MAX_SMALL_BYTES)


def _merge_siblings(
    patterns: Patterns, first: Node, most: int, made: dict[tuple[str, ...], str]
) -> None:
    """Layers that share their weights also share what is `made` of them."""
    graph, x = patterns.graph, first.inputs[0]
    if patterns.is_replaced(first) or first not in (projections := _projections(patterns, x)):
        return
    siblings, matrices = list(projections), list(projections.values())
    if len(siblings) < 2 or len({len(matrix) for matrix in matrices}) > 1:
        return
    if sum(matrix.nbytes for matrix in matrices) > most:
        return

    lasts, biases = zip(*(_with_bias(patterns, *pair) for pair in projections.items()), strict=True)
    for node in (*siblings, *lasts):
        patterns.replace(node)
    builder = patterns.replace(first, *siblings)
    dtype = patterns.dtype(first.outputs[0])
    if (key := tuple(node.inputs[1] for node in siblings)) not in made:
        made[key] = fresh_name(first.inputs[1])
        builder.constant(made[key], np.concatenate(matrices, 1, dtype=dtype, casting="unsafe"))
    wide = builder.emit("MatMul", [x, made[key]])
    if lasts != tuple(siblings):
        bias = graph.add_constant("bias", np.concatenate(biases).astype(dtype))
        wide = builder.standing_for(*lasts).emit("Add", [wide, bias])
    widths = graph.add_constant("widths", np.array([matrix.shape[1] for matrix in matrices]))
    builder.emit_many("Split", [wide, widths], [node.outputs[0] for node in lasts], axis=-1)


def _projections(patterns: Patterns, x: str) -> dict[Node, np.ndarray]:
    products = (n for n in patterns.readers[x] if n.op_type == "MatMul" and n.inputs[0] == x)
    return {n: matrix for n in products if (matrix := _matrix(patterns, n.inputs[1])) is not None}


def _with_bias(patterns: Patterns, product: Node, matrix: np.ndarray) -> tuple[Node, np.ndarray]:
    """The node that adds the product's bias, or the product with a bias that changes nothing."""
    constants, add = patterns.graph.constants, patterns.only_reader(product.outputs[0], "Add")
    if add and (biased := patterns.bias(add)) and constants[biased[1]].shape == matrix.shape[1:]:
        return add, constants[biased[1]]
    return product, np.full(matrix.shape[1], -0.0, matrix.dtype)
