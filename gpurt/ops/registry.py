"""Which function implements which version of which operator, and all that planners know of it.

An operator is a plain function: the array namespace, then the inputs (None where one is omitted),
then the attributes as keywords. It returns one value, or a tuple of several.

    @op("Softmax", since=13, shape=same_shape, rows=beside_axis)
    def softmax(xp: Namespace, x: Array, *, axis: int) -> Array: ...

It never writes to an input, but may return one or a view of one. Every attribute that has a value
(its schema's default counts) must be accepted by name or by `**_`; a keyword with no value and no
Python default receives None. Where a later opset made an input of an attribute, one parameter takes
both. Two keywords are not attributes: `in_types` and `out_types` receive the node's types, with
None for an omitted input or output.
"""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gpurt.forks import cached_property
from gpurt.graph import Node
from gpurt.ops import index
from gpurt.ops.facts import SIZES, any_axis, broadcast_shape
from gpurt.types import Type

F = TypeVar("F", bound=Callable[..., Any])
Types = Sequence[Type | None]
Rule = Callable[..., Any]  # see `facts.py`
TypeRule = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Type]]  # inputs' types, attributes


@dataclass(frozen=True)
class Operator:
    name: str
    function: Callable[..., Any]
    since: int = 1  # it serves this opset and later ones, up to the next registration
    domain: str = ""

    # How it is called.
    prepared: bool = False  # `function(xp, **attributes)` runs at load, and gives the step
    lowering: bool = False  # `function(builder, *names, **attributes)` emits nodes in its place
    forwards: Sequence[Rule] = ()  # the functions that take its `**attributes`, if it has no schema
    widen_half: bool = False  # it sees float32 for float16, and its results are rounded back
    taped: bool = False  # it leaves elements to kernels, so the CPU may replay their calls alone
    exact: bool = False  # it rounds results of a narrow type itself, or they need no rounding

    # Where its values lie.
    host: Collection[int] = ()  # inputs that are numpy arrays on any device: shapes, axes
    shape_only: Collection[int] = ()  # inputs whose elements are never read, wherever they lie
    host_only: bool = False  # it always runs on the host, and its results lie there
    generates: bool = False  # small inputs can give a large result, which is made on the device
    views: bool = False  # its results usually share the first input's memory
    fresh: bool = False  # its result never shares memory, so a later node may overwrite it
    orders: Rule | None = None  # how the axes of its constant inputs lie on a GPU, by position

    # What it does.
    random: bool = False  # never folded or replayed
    elementwise: bool = False  # it broadcasts, and uses only what a fused kernel can express
    moves: Collection[int] = ()  # it only moves the elements of these inputs, whatever they are
    reshapes: bool = False  # and they stay in their order
    weights: Collection[int] = ()  # inputs that it reads whole in each run; narrow ones stay so

    # Its results.
    types: TypeRule | None = None  # their element types, if not by ONNX's rules
    formals: TypeRule | None = None  # the types of its subgraphs' own inputs
    shape: Rule | None = None  # one shape for them all, or a list with one each; None is unknown
    values: Rule | None = None  # from expressions: all the elements, or one if it is elementwise
    assumes: Rule | None = None  # lengths that `shape` takes to be positive, if given `assumed`
    rows: Rule | None = None  # along which axes of its inputs a batch can pass through
    padding: Rule | None = None  # the token that pads its first result to the longest row, or None

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    def unknown_attributes(self, attributes: Collection[str]) -> list[str]:
        if any(p.kind is p.VAR_KEYWORD for p in self.parameters):
            return []
        return sorted(set(attributes) - {p.name for p in self.parameters})

    def keywords(
        self, attributes: Mapping[str, Any], in_types: Types, out_types: Types
    ) -> dict[str, Any]:
        """The keyword arguments to call `function` with."""
        offered = {**attributes, "in_types": in_types, "out_types": out_types}
        takes_all = any(p.kind is p.VAR_KEYWORD for p in self.parameters)
        return dict(attributes if takes_all else {}) | {
            p.name: offered.get(p.name)
            for p in self.parameters
            if p.name in offered or (p.kind is p.KEYWORD_ONLY and p.default is p.empty)
        }


Versions = dict[int, Operator]
_REGISTERED: defaultdict[tuple[str, str], Versions] = defaultdict(dict)  # by domain and name


def op(name: str, **facts: Any) -> Callable[[F], F]:
    """Register the decorated function. `facts` are the fields of `Operator`."""

    def register(function: F) -> F:
        operator = Operator(name, function, **_implied(getattr(function, "facts", {}) | facts))
        versions = _REGISTERED[operator.domain, name]
        if operator.since in versions:
            raise RuntimeError(f"{name}-{operator.since} is registered twice")
        versions[operator.since] = operator
        return function

    return register


def with_facts(**facts: Any) -> Callable[[F], F]:
    """More fields of `Operator`, for each `op` above it."""

    def mark(function: F) -> F:
        vars(function)["facts"] = facts
        return function

    return mark


def _implied(facts: dict[str, Any]) -> dict[str, Any]:
    if facts.get("elementwise"):
        facts = {"shape": broadcast_shape, "rows": any_axis} | facts
    if facts.get("reshapes"):
        facts = {"moves": [0], "views": True, "rows": lambda x: [range(x.rank), SIZES]} | facts
    moves = bool(facts.get("moves"))
    return {"exact": moves, "taped": moves and facts.get("views", False)} | facts


def all_operators() -> Mapping[tuple[str, str], Versions]:
    index.import_all()
    return _REGISTERED


@functools.lru_cache(4096)
def versions_of(domain: str, name: str) -> Versions:
    index.import_for(name)
    return _REGISTERED.get((domain, name), {})


@functools.lru_cache(4096)
def find(domain: str, name: str, version: int) -> Operator | None:
    versions = versions_of(domain, name)
    return versions.get(max((since for since in versions if since <= version), default=-1))


def operator_of(node: Node) -> Operator:
    """The implementation of a node that an importer has accepted."""
    operator = find(node.domain, node.op_type, node.version)
    if operator is None:
        raise KeyError(f"{node.op_type}-{node.version} is not registered")
    return operator


def moved_inputs(node: Node) -> list[str]:
    moves = operator_of(node).moves
    return [name for i, name in enumerate(node.inputs) if i in moves]


def is_random(node: Node) -> bool:
    inner = (other for body in node.subgraphs.values() for other in body.nodes)
    return operator_of(node).random or any(map(is_random, inner))
