"""Which function implements which version of which operator.

An operator is a plain function: the array namespace, then the inputs (None where one is omitted),
then the attributes as keywords. It returns one value, or a tuple of several.

    @op("Tile", since=6, host=[1])
    def tile(xp: Namespace, x: Array, repeats: np.ndarray) -> Array: ...

It never writes to an input, but may return one or a view of one. Every attribute that has a value
(its schema's default counts) must be accepted by name or by `**_`; a keyword with no value and no
Python default receives None. Two keywords are not attributes: `in_types` and `out_types` receive
the node's types, with None for an omitted input or output.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gpurt.forks import cached_property
from gpurt.graph import Node
from gpurt.types import Type

F = TypeVar("F", bound=Callable[..., Any])
Infer = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Type]]


@dataclass(frozen=True)
class Operator:
    """An implementation, and what the planner has to know about it."""

    name: str
    function: Callable[..., Any]
    since: int = 1  # it serves this opset and later ones, up to the next registration
    domain: str = ""
    # `function(xp, **attributes)` runs once, at load, and returns the function of the inputs.
    prepared: bool = False
    # `function(builder, *input_names, **attributes)` emits other nodes in this one's place.
    lowering: bool = False
    host: Collection[int] = ()  # inputs that are numpy arrays on any device: shapes, axes
    shape_only: Collection[int] = ()  # inputs whose elements are never read, wherever they lie
    host_only: bool = False  # it always runs on the host, and its results lie there
    generates: bool = False  # small inputs can give a large result, which is made on the device
    random: bool = False  # never folded or replayed
    elementwise: bool = False  # it broadcasts, and uses only what a fused kernel can express
    rowwise: bool = False  # its first input is a batch whose rows it treats one by one
    widen_half: bool = False  # it sees float32 for float16, and its results are rounded back
    exact: bool = False  # results of a narrow type need no rounding: it moves or rounds them
    infer: Infer | None = None  # output types from input types and attributes, if not ONNX's

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    def unknown_attributes(self, attributes: Collection[str]) -> list[str]:
        if any(p.kind is p.VAR_KEYWORD for p in self._parameters):
            return []
        return sorted(set(attributes) - {p.name for p in self._parameters})

    def keywords(
        self,
        attributes: Mapping[str, Any],
        in_types: Sequence[Type | None],
        out_types: Sequence[Type | None],
    ) -> dict[str, Any]:
        """The keyword arguments to call `function` with."""
        offered = {**attributes, "in_types": in_types, "out_types": out_types}
        takes_all = any(p.kind is p.VAR_KEYWORD for p in self._parameters)
        return dict(attributes if takes_all else {}) | {
            p.name: offered.get(p.name)
            for p in self._parameters
            if p.kind is p.KEYWORD_ONLY and (p.name in offered or p.default is p.empty)
        }


OPERATORS: defaultdict[tuple[str, str], dict[int, Operator]] = defaultdict(dict)


def op(name: str, **traits: Any) -> Callable[[F], F]:
    """Register the decorated function. `traits` are the fields of `Operator`."""

    def register(function: F) -> F:
        operator = Operator(name, function, **traits)
        versions = OPERATORS[operator.domain, name]
        if operator.since in versions:
            raise RuntimeError(f"{name}-{operator.since} is registered twice")
        versions[operator.since] = operator
        return function

    return register


def find(domain: str, name: str, version: int) -> Operator | None:
    versions = OPERATORS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= version), default=-1))


def operator_of(node: Node) -> Operator:
    """The implementation of a node that an importer has accepted."""
    operator = find(node.domain, node.op_type, node.version)
    if operator is None:
        raise KeyError(f"{node.op_type}-{node.version} is not registered")
    return operator
