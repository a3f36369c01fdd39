"""Work out shapes, and the elements of small tensors, as expressions in the inputs' dimensions."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from gpurt import dtypes, limits
from gpurt.errors import MISFITS
from gpurt.graph import Graph, Node
from gpurt.ops.binding import HOST, as_results, bind, blame, evaluate
from gpurt.ops.facts import Operand, Unknown
from gpurt.ops.registry import Rule, operator_of
from gpurt.symbols import Expr, apply, is_length, symbol, symbols_in
from gpurt.types import Shape, TensorType, Type, shape_of, with_shape

_COUNTING = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)  # the types that expressions compute in


def inferred(graph: Graph, inputs: Mapping[str, Type]) -> Graph:
    """The graph with these types for some inputs, and every other type worked out afresh."""
    graph = replace(graph, types=graph.types | dict(inputs))
    for node in graph.nodes:
        infer(node, graph)
    return graph


def infer(node: Node, graph: Graph) -> Exception | None:
    """Fill in the types of the node's outputs, whose element types are already declared.

    If the inputs do not fit, this returns why. That is an error only if the node ever runs.
    """
    operator, misfit, names = operator_of(node), None, node.outputs
    if operator.formals and operator.types:
        own = graph.types_of(node.inputs[: len(node.inputs) - node.attributes["captures"]])
        found = operator.types(own, node.attributes | bodies_of(node, graph))
        outer = symbols_in(n for x in graph.types_of(node.inputs) if x for n in shape_of(x) or ())
        shapes: Any = [
            shape and tuple(n if outer >= symbols_in([n]) else None for n in shape)
            for shape in map(shape_of, found)
        ]
    else:
        operands = operands_of(node, graph)
        try:
            shapes = operator.shape and consult(operator.shape, node, operands)
        except Unknown:
            shapes = None
        except MISFITS as error:
            shapes, misfit = None, error
    shapes = [*shapes, *[None] * len(names)] if type(shapes) is list else [shapes] * len(names)
    given = [n for x in graph.types_of(node.inputs) for n in getattr(x, "values", None) or ()]
    for name, shape in zip(names, shapes, strict=False):
        if name:
            graph.types[name] = with_shape(graph.types[name], _completed(shape, given))

    if not operator.formals and not operator.random and all(_is_small(n, graph) for n in names):
        try:
            for name, values in zip(names, _values(node, graph, operands), strict=False):
                type_ = graph.tensor(name)
                graph.types[name] = TensorType(type_.dtype, type_.shape, tuple(values))
        except (Unknown, *MISFITS):
            pass
    return misfit


def bodies_of(node: Node, graph: Graph) -> dict[str, Graph]:
    """The node's subgraphs, with the types that follow from those of its inputs."""
    types, formals = graph.types_of(node.inputs), operator_of(node).formals
    own = len(types) - node.attributes.get("captures", 0)
    given = [*(formals(types[:own], node.attributes) if formals else ()), *types[own:]]
    plain = [with_shape(type_, shape_of(type_)) for type_ in given if type_]
    return {
        key: inferred(body, dict(zip(body.inputs, plain, strict=True)))
        for key, body in node.subgraphs.items()
    }


def operands_of(node: Node, graph: Graph) -> list[Operand | None]:
    return [Operand(graph.types[n], graph.constants.get(n)) if n else None for n in node.inputs]


def consult(rule: Rule, node: Node, operands: Sequence[Any]) -> Any:
    """What a rule says of a node; `facts.py` describes the call."""
    names, takes_rest, keywords = _signature(rule)
    offered = node.attributes | {"outputs": node.outputs, "attributes": node.attributes}
    given = list(operands if takes_rest else operands[: len(names)])
    for name in names[len(given) :]:
        array = np.asarray(offered[name]) if offered.get(name) is not None else None
        given.append(None if array is None else Operand(TensorType.of(array), array))
    return rule(*given, **{key: offered.get(key, usual) for key, usual in keywords.items()})


@functools.cache
def _signature(rule: Rule) -> tuple[list[str], bool, dict[str, Any]]:
    found = inspect.signature(rule).parameters.values()
    keywords = [p for p in found if p.kind is p.KEYWORD_ONLY]
    return (
        [p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD],
        any(p.kind is p.VAR_POSITIONAL for p in found),
        {p.name: None if p.default is p.empty else p.default for p in keywords},
    )


def _completed(shape: Sequence[Any] | None, given: list[Any]) -> Shape | None:
    """With a symbol of its own for each length that is unknown or impossible."""
    if shape is None or len(shape) > limits.MAX_RANK:
        return None
    sound = (isinstance(n, Expr) or (n is not None and 0 <= n < 2**63) for n in shape)
    return tuple(n if ok else symbol(after=given) for n, ok in zip(shape, sound, strict=True))


def _is_small(name: str, graph: Graph) -> bool:
    type_ = graph.types.get(name)
    if not isinstance(type_, TensorType) or type_.size is None or type_.size > limits.SHAPE_LIKE:
        return False
    return type_.dtype.kind in "biuf" and not dtypes.is_narrow(type_.dtype)


def _values(node: Node, graph: Graph, operands: list[Any]) -> Sequence[Sequence[Any]]:
    """The elements of each output. Only a few operators need a rule: the rest are simply run."""
    operator, outputs = operator_of(node), list(map(graph.tensor, node.outputs))
    given = {i: x for i, x in enumerate(operands) if x}
    if operator.shape_only and operator.values:
        return consult(operator.values, node, operands)
    # A target shape is still of use if some of its lengths are not known.
    moved = [i for i in given if i in operator.moves and outputs[0].dtype == dtypes.INT64]
    unknown = [i for i, x in given.items() if not x.is_known]
    if operator.shape_only or not set(moved).issuperset(unknown) or len(unknown) == len(given):
        raise Unknown

    arrays = [x and np.array(x.values, object).reshape(x.shape) for x in operands]
    kinds = [x and dtypes.storage(x.type.dtype) for x in operands]
    symbolic = {i for i in given if symbols_in(arrays[i].flat)}
    if not symbolic and outputs[0].dtype.kind == "f":
        raise Unknown  # left to constant folding
    if not symbolic or (all(i in operator.moves for i in symbolic) and not operator.elementwise):
        return _by_running(node, graph, arrays, kinds, operator.moves if symbolic else ())
    call = bind(node, graph, HOST)
    shapes = [x and (() if operator.elementwise else x.shape) for x in operands]
    pick = functools.partial(_element, call, node.label, list(zip(shapes, kinds, strict=True)))
    if not operator.elementwise:
        flat = [value for i in given for value in arrays[i].flat]
        sizes = enumerate(y.size or 0 for y in outputs)
        return [[apply(pick, y, at, *flat) for at in range(size)] for y, size in sizes]

    # Each element then depends on its own operands alone.
    counts = all(x.dtype in _COUNTING for x in (*outputs, *(x.type for x in given.values())))

    def element(*items: Any) -> Any:
        rule = operator.values if counts and symbols_in(items) else None
        found = rule and consult(rule, node, items)
        if outputs[0].dtype == dtypes.INT32 and not is_length(found):
            found = None  # it may wrap around, which algebra would miss
        return apply(pick, 0, 0, *items) if found is None else found

    spread = [x.flat for x in np.broadcast_arrays(*[arrays[i] for i in given])]
    return [list(map(element, *spread))]


def _by_running(
    node: Node, graph: Graph, arrays: list[Any], kinds: list[Any], moves: Any
) -> list[list[Any]]:
    """Run the operator on numbers. In the inputs that it `moves`, they are the elements' places."""
    pool, inputs = list[Any](), list[Any]()
    for i, (x, kind) in enumerate(zip(arrays, kinds, strict=True)):
        if i in moves:
            inputs.append(np.arange(len(pool), len(pool) + x.size).reshape(x.shape))
            pool += list(x.flat)
        else:
            inputs.append(None if x is None else x.astype(kind))
    if (results := evaluate(node, graph, inputs)) is None:
        raise Unknown
    found = [y.ravel().tolist() for y in results[: len(node.outputs)]]
    return [[pool[i] for i in places] for places in found] if moves else found


@np.errstate(all="ignore")
def _element(call: Callable[..., Any], label: str, forms: Any, y: int, at: int, *flat: Any) -> Any:
    """Element `at` of result `y`. `flat` has the inputs' elements, and `forms` their types."""
    rest = iter(flat)
    inputs = [
        None if shape is None else as_array([*islice(rest, math.prod(shape))], shape, dtype)
        for shape, dtype in forms
    ]
    try:
        return as_results(call(*inputs))[y].flat[at].item()
    except MISFITS as error:
        raise blame(error, label, inputs) from error


def as_array(values: Sequence[Any], shape: Any, dtype: np.dtype) -> np.ndarray:
    """Evaluated expressions as a tensor. Integers wrap around, as they would have on the way."""
    if dtype.kind == "i":
        return np.array([n % 2**64 for n in values], np.uint64).astype(dtype).reshape(shape)
    return np.array(values, dtype).reshape(shape)
