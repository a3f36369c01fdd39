"""Prove that a graph treats each row of its inputs on its own.

Such a graph can be run in chunks, or on a padded batch. The proof follows the batch's axis from
the inputs through every node; an operator without a rule ends it. Declared shapes play no part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gpurt.graph import Graph, Node
from gpurt.ops.registry import operator_of
from gpurt.types import Shape, TensorType


@dataclass(frozen=True)
class Rows:
    """Where a value has the batch: each row fills `repeat` neighbouring places along `axis`."""

    axis: int = 0
    repeat: int = 1
    padding: str | None = None  # the token that pads its last axis to the batch's longest row


BATCH = Rows()
Inputs = Sequence[Rows | None]  # None for a value that is the same for every batch
Rule = Callable[[Node, Graph, Inputs], Rows | Sequence[Rows | None] | None]
R = TypeVar("R", bound=Rule)
_RULES: dict[str, Rule] = {}


def trace_rows(graph: Graph) -> dict[str, Rows] | None:
    """Where each value has its rows, if every input and output has them along its first axis."""
    shapes = [_shape(graph, name) for name in graph.inputs]
    if not shapes or not all(shape and not isinstance(shape[0], int) for shape in shapes):
        return None
    found = _trace(graph, dict.fromkeys(graph.inputs, BATCH))
    return found if found and all(found.get(name) == BATCH for name in graph.outputs) else None


def _trace(graph: Graph, inputs: Mapping[str, Rows]) -> dict[str, Rows] | None:
    found = dict(inputs)
    for node in graph.nodes:
        given = [found.get(name) for name in node.inputs]
        if operator_of(node).random:
            return None
        if any(given):
            if (results := follow(node, graph, given)) is None:
                return None
            found.update(
                {n: rows for n, rows in zip(node.outputs, results, strict=False) if n and rows}
            )
    return found


def follow(node: Node, graph: Graph, inputs: Inputs) -> Sequence[Rows | None] | None:
    """Where one node's outputs have their rows, or None if it may mix rows."""
    operator = operator_of(node)
    by_trait = _broadcasting if operator.elementwise else _leading if operator.rowwise else None
    rule = _RULES.get(node.op_type, by_trait)
    ragged = any(rows and rows.padding is not None for rows in inputs)
    if rule is None or (ragged and rule not in (_reshaping, _counting)):
        return None
    result = rule(node, graph, inputs)
    return [result] * len(node.outputs) if isinstance(result, Rows) else result


def _rule(*op_types: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        _RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _shape(graph: Graph, name: str) -> Shape | None:
    type_ = graph.types[name]
    return type_.shape if isinstance(type_, TensorType) else None


def _rank(graph: Graph, name: str) -> int:
    """0 where it is unknown, which no value with rows can have."""
    return len(_shape(graph, name) or ())


def _only_first(inputs: Inputs) -> Rows | None:
    return None if any(inputs[1:]) else inputs[0]


def _axes(node: Node, graph: Graph, position: int) -> list[int] | None:
    """The node's `axes`, from its attribute or a constant input; None if there are none."""
    if position < len(node.inputs) and node.inputs[position] in graph.constants:
        return graph.constants[node.inputs[position]].ravel().tolist()
    return None if (axes := node.attributes.get("axes")) is None else list(axes)


def _beside(node: Node, graph: Graph, rows: Rows | None, axes: Sequence[int] | None) -> Rows | None:
    """`rows`, if the node works along `axes` of its first input and they leave the batch alone."""
    rank = _rank(graph, node.inputs[0])
    return rows if rows and rank and axes and all(a % rank != rows.axis for a in axes) else None


@_rule("Cast", "Encode", "Lookup", "Take", "Truncate", "ExceedsInteger", "Indicator", "Identity")
@_rule("MurmurHash3")
def _unary(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    return inputs[0]


def _broadcasting(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    shapes = [_shape(graph, name) if name else () for name in node.inputs]
    # The result may have more axes than any input, since a fused node holds its literals inside.
    rank, *others = {_rank(graph, name) for name in node.outputs if name}
    if None in shapes or others or not rank:
        return None
    pairs = [(shape or (), rows) for shape, rows in zip(shapes, inputs, strict=True)]
    from_end = {replace(rows, axis=rows.axis - len(shape)) for shape, rows in pairs if rows}
    if len(from_end) > 1:
        return None
    (rows,) = from_end
    if any(shape[rows.axis] != 1 for shape, own in pairs if not own and len(shape) >= -rows.axis):
        return None
    return replace(rows, axis=rows.axis + rank)


@_rule("Conv", "ConvTranspose", "AveragePool", "LpPool", "LRN", "InstanceNormalization")
@_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "GroupNormalization")
@_rule("Forest", "Linear", "SupportVectors", "Normalizer", "ZipMap", "Distances")
def _leading(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """The first input is a batch, which a vector is not."""
    return BATCH if _only_first(inputs) == BATCH and _rank(graph, node.inputs[0]) > 1 else None


@_rule("QuantizeLinear", "DequantizeLinear")
def _quantizing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    rows = _only_first(inputs)
    if graph.tensor(node.inputs[1]).size == 1:
        return rows
    blocked = node.attributes.get("block_size")
    return None if blocked else _beside(node, graph, rows, [node.attributes.get("axis", 1)])


@_rule("FusedConv")
def _convolving(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """Its fourth input is a residual, which has the output's shape."""
    return (
        _leading(node, graph, inputs[:3])
        if inputs[3:] in ([], [BATCH]) or not node.inputs[3]
        else None
    )


@_rule("MaxPool", "BatchNormalization")
def _leading_if_plain(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """Pooling's indices count through the batch, and training's statistics are over it."""
    plain = not any(node.outputs[1:]) and not node.attributes.get("training_mode")
    return _leading(node, graph, inputs) if plain else None


@_rule("Featurewise", "ReplaceIntegers")
def _featurewise(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    uniform = len(node.attributes["steps" if node.op_type == "Featurewise" else "new"]) == 1
    return inputs[0] if uniform else _leading(node, graph, inputs)


@_rule("Columns", "FeatureVectorizer")
def _joining(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    matrices = node.op_type == "Columns" or all(_rank(graph, name) > 1 for name in node.inputs)
    return BATCH if matrices and set(inputs) == {BATCH} else None


@_rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshaping(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    rows, before = _only_first(inputs), _shape(graph, node.inputs[0])
    if rows is None or before is None:
        return None
    if node.op_type == "Flatten" and node.attributes["axis"] == 1 and rows.axis == 0:
        return rows if rows.padding is None or set(before[1:-1]) <= {1} else None
    if rows.padding is not None:
        return None
    if node.op_type == "Squeeze" and not _beside(node, graph, rows, _axes(node, graph, 1)):
        return None
    # Otherwise the batch must be the outermost axis on both sides, with fixed lengths inside it.
    after = _shape(graph, node.outputs[0]) or ()
    axis = next((i for i, dim in enumerate(after) if dim != 1), len(after))
    inner = before[rows.axis + 1 :], after[axis + 1 :]
    fixed = all(isinstance(dim, int) and dim for dims in inner for dim in dims)
    if (
        not fixed
        or set(before[: rows.axis]) - {1}
        or axis == len(after)
        or isinstance(after[axis], int)
    ):
        return None
    repeat, rest = divmod(rows.repeat * math.prod(inner[0]), math.prod(inner[1]))  # type: ignore[arg-type]
    return None if rest else Rows(axis, repeat)


@_rule("Transpose")
def _transposing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    rank, rows = _rank(graph, node.inputs[0]), inputs[0]
    order = node.attributes.get("perm") or range(rank)[::-1]
    return replace(rows, axis=order.index(rows.axis)) if rows and rows.axis in order else None


@_rule("Concat")
def _concatenating(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    return _beside(
        node, graph, inputs[0] if len(set(inputs)) == 1 else None, [node.attributes["axis"]]
    )


@_rule("Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "RMSNormalization")
@_rule("TopK", "Split", "LpNormalization")
def _along_axis(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """Some of these take in all later axes too, so the batch must come before `axis`."""
    rank, rows = _rank(graph, node.inputs[0]), _only_first(inputs)
    small = all(_rank(graph, name) < rank for name in node.inputs[1:] if name)
    return rows if rows and rank and small and node.attributes["axis"] % rank > rows.axis else None


@_rule("Normalize")
def _standardizing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """Its other inputs broadcast against the first."""
    rows, rank = _broadcasting(node, graph, inputs), _rank(graph, node.inputs[0])
    if not rank or rows != inputs[0] or rank != _rank(graph, node.outputs[0]):
        return None
    axes = node.attributes["axes"] or range(node.attributes["axis"] % rank, rank)
    return _beside(node, graph, rows, axes)


@_rule("Slice")
def _slicing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    return _beside(node, graph, _only_first(inputs), _axes(node, graph, 3))


@_rule("ArgMax", "ArgMin", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
@_rule("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def _reducing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    axes = [node.attributes["axis"]] if "axis" in node.attributes else _axes(node, graph, 1)
    rows, rank = _beside(node, graph, _only_first(inputs), axes), _rank(graph, node.inputs[0])
    if rows is None or node.attributes["keepdims"]:
        return rows
    return replace(
        rows, axis=rows.axis - len({a % rank for a in axes or () if a % rank < rows.axis})
    )


@_rule("Gather")
def _gathering(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    (data, indices), rank = inputs, _rank(graph, node.inputs[0])
    if not rank or (data and indices):
        return None
    axis = node.attributes["axis"] % rank
    if indices:
        return replace(indices, axis=axis + indices.axis)
    return data if data and axis > data.axis else None


@_rule("ArrayFeatureExtractor")
def _extracting(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    if not inputs[1]:
        return _leading(node, graph, inputs)
    shape, rank = _shape(graph, node.inputs[1]), _rank(graph, node.inputs[0])
    per_row = TensorType(graph.tensor(node.inputs[1]).dtype, shape and shape[1:]).size
    return Rows(max(rank - 1, 1), per_row) if inputs == [None, BATCH] and rank and per_row else None


@_rule("OneHot")
def _one_hot(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    rows, rank = _only_first(inputs), _rank(graph, node.inputs[0])
    return rows if rows and rank and node.attributes["axis"] % (rank + 1) > rows.axis else None


@_rule("MatMul", "Gemm", "Layer")
def _multiplying(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    biases = [_shape(graph, name) for name in node.inputs[2:] if name]
    shared = all(shape is not None and shape[:-1] in ((), (1,)) for shape in biases)
    plain = shared and _rank(graph, node.inputs[1]) in (1, 2) and not node.attributes.get("transA")
    return _leading(node, graph, inputs) if plain else None


@_rule("Scan")
def _scanning(node: Node, graph: Graph, inputs: Inputs) -> list[Rows | None] | None:
    """A scan over constants whose states hold the batch, as in a nearest-neighbour search."""
    attributes, body = node.attributes, node.attributes["body"]
    scanned = attributes["num_scan_inputs"]
    states = len(inputs) - attributes["captures"] - scanned
    if (
        node.version == 8
        or any(inputs[states:][:scanned])
        or any(attributes.get("scan_output_axes", ()))
    ):
        return None
    found = _trace(
        body, {name: rows for name, rows in zip(body.inputs, inputs, strict=True) if rows}
    )
    results = [(found or {}).get(name) for name in body.outputs]
    if found is None or results[:states] != list(inputs[:states]):
        return None
    return [*results[:states], *(r and replace(r, axis=r.axis + 1) for r in results[states:])]


@_rule("StringNormalizer")
def _normalizing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    return None if node.attributes.get("stopwords") else inputs[0]


@_rule("Tokenizer")
def _tokenizing(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    plain = inputs[0] == BATCH and not node.attributes.get("mark")
    return Rows(padding=node.attributes.get("pad_value", "")) if plain else None


@_rule("TokenCodes", "CountNgrams")
def _counting(node: Node, graph: Graph, inputs: Inputs) -> Rows | None:
    """Counts do not depend on how far a row is padded, unless the padding is a known token."""
    rows = inputs[0]
    if rows is None or rows.axis != 0 or _rank(graph, node.inputs[0]) != 2:
        return None
    if node.op_type == "CountNgrams":
        return replace(rows, padding=None)
    return None if rows.padding in node.attributes["vocabulary"].tolist() else rows
