"""Make one `Normalize` node of a layer or RMS norm, its scaling, and the additions before it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.passes.matching.algebra import Polynomial, expand, is_formula, sources, uses, variable
from gpurt.passes.matching.patterns import Patterns, either_way, rewritten
from gpurt.passes.rewrites.prune import prune

_MEANS = ("ReduceMean", "GlobalAveragePool")


def fuse_norms(graph: Graph) -> Graph:
    graph = prune(rewritten(graph, _recognize, "Sqrt", "Pow"))
    graph = prune(rewritten(graph, _absorb_casts, "Normalize"))
    kinds = "Normalize", "LayerNormalization", "RMSNormalization"
    return rewritten(graph, _absorb_additions, *kinds)


def _recognize(patterns: Patterns, root: Node) -> None:
    """Start from the square root of the variance, and work both ways."""
    exponent = 0.5 if root.op_type == "Sqrt" else patterns.scalar(root.inputs[1])
    if exponent not in (0.5, -0.5) or not (guarded := patterns.producer(root.inputs[0], "Add")):
        return
    inverse = variable(root.outputs[0], -1 if exponent > 0 else 1)
    for variance, small in either_way(guarded):
        average = patterns.producer(variance, *_MEANS)
        epsilon = patterns.scalar(small, patterns.graph.tensor(variance).rank)
        if not average or epsilon is None or not (axes := patterns.reduced_axes(average)):
            continue
        for x, deviation in _deviations(patterns, average.inputs[0], axes):
            if found := _last_use(patterns, root, x, deviation * inverse):
                last, scale, shift = found
                settings = {"axes": axes, "axis": None, "epsilon": epsilon}
                settings["centered"] = deviation != variable(x)
                builder = patterns.replace(last, average, root, last)
                builder.emit("Normalize", [x, scale, shift], *last.outputs, **settings)
                return


def _deviations(
    patterns: Patterns, squares: str, axes: tuple[int, ...]
) -> Iterator[tuple[str, Polynomial]]:
    """Each `x` such that `squares` is the square of `x - mean(x)`, or else of `x` itself."""
    nearby = [name for name in sources(patterns, squares) if patterns.is_float(name)]
    means = filter(None, (patterns.producer(name, *_MEANS) for name in nearby))
    candidates = [
        (mean.inputs[0], variable(mean.inputs[0]) - variable(mean.outputs[0]))
        for mean in means
        if patterns.reduced_axes(mean) == axes
    ]
    for x, deviation in candidates + [(x, variable(x)) for x in nearby[:1]]:
        if is_formula(patterns, squares, deviation * deviation, x):
            yield x, deviation


def _last_use(
    patterns: Patterns, root: Node, x: str, normal: Polynomial
) -> tuple[Node, str, str] | None:
    """The furthest node that gives `normal * scale + shift`, and those two constants or ""."""
    type_, found = patterns.graph.tensor(x), None
    for node in uses(patterns, root.outputs[0]):
        value = expand(patterns, node.outputs[0], normal.names(), type_.rank)
        constants = sorted(value.names().intersection(patterns.graph.constants))
        for scale, shift in itertools.permutations([*constants[:2], "", ""], 2):
            expected = normal * variable(scale) if scale else normal
            if value.matches(expected + variable(shift) if shift else expected, dtypes.FLOAT64):
                found = node, scale, shift
        if found and found[0] is node and not patterns.is_private(node.outputs[0]):
            break  # going further would compute this value twice
    return found


def _absorb_casts(patterns: Patterns, norm: Node) -> None:
    """16-bit models widen the input of a norm and narrow its result, as its kernel does anyway."""
    widen = patterns.producer(norm.inputs[0], "Cast")
    last = patterns.only_reader(norm.outputs[0], "Cast")
    if not widen or not last or any(norm.inputs[1:]):
        return
    x = widen.inputs[0]
    before, wide, after = (patterns.dtype(name) for name in (x, *norm.outputs, *last.outputs))
    if before != after or before not in dtypes.HALVES or wide in dtypes.HALVES:
        return
    if not norm.attributes["centered"] and (whole := _uncentered(patterns, x, norm)):
        x, norm = whole, replace(norm, attributes=norm.attributes | {"centered": True})
    affine = {"Mul": "", "Add": ""}
    for op_type in affine:
        node = patterns.only_reader(last.outputs[0], op_type)
        if node and (constants := [x for x in node.inputs if x in patterns.graph.constants]):
            last, affine[op_type] = node, constants[0]
    patterns.replace(last).like(norm, [x, *affine.values()], last.outputs)


def _uncentered(patterns: Patterns, name: str, norm: Node) -> str | None:
    """The `x` of `x - mean(x)`. PyTorch takes off the mean before it widens."""
    difference = patterns.producer(name, "Sub")
    mean = difference and patterns.producer(difference.inputs[1], *_MEANS)
    if not difference or not mean or mean.inputs[0] != difference.inputs[0]:
        return None
    return mean.inputs[0] if patterns.reduced_axes(mean) == norm.attributes["axes"] else None


def _absorb_additions(patterns: Patterns, norm: Node) -> None:
    """The norm moves up to where the sum was made, and gives the sum too if others read it."""
    total, *affine = (*norm.inputs, "")[:3]
    add = patterns.producer(total, "Add")
    if not add or patterns.is_replaced(add) or any(norm.outputs[1:]):
        return
    if any(name and name not in patterns.graph.constants for name in affine):
        return
    if len({patterns.dtype(name) for name in (*norm.inputs, norm.outputs[0]) if name}) > 1:
        return

    terms, absorbed = [*add.inputs, ""], [add]
    if biased := patterns.bias(add):
        terms = [biased[0], "", biased[1]]
    else:
        for branch, residual in either_way(add):
            inner = patterns.private_producer(branch, "Add")
            if inner and (biased := patterns.bias(inner)):
                terms, absorbed = [biased[0], residual, biased[1]], [add, inner]
                break
    settings = {"axes": None, "centered": norm.op_type == "LayerNormalization"} | norm.attributes
    settings.pop("stash_type", None)
    outputs = [norm.outputs[0], "" if patterns.is_private(total) else total]
    inputs = [terms[0], *affine, *terms[1:]]
    patterns.replace(add, norm, *absorbed).emit_many("Normalize", inputs, outputs, **settings)
    patterns.replace(norm)
