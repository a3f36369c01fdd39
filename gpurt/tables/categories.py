"""Find the inputs that a model uses only as categories.

Such an input has a value to stand for null: the category that it learnt for missing values, or
else one that is in no category. If it holds strings, it can be fed as codes, since looking a string
up and moving it about can be done in either order.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node, frozen
from gpurt.ops.registry import moved_inputs
from gpurt.types import TensorType

_SMALL = 1 << 15  # integers below this in size survive a cast to any of:
_ROOMY = tuple(map(np.dtype, (np.int16, np.int32, np.int64, np.float32, np.float64, object)))


@dataclass(frozen=True)
class Coding:
    codes: Mapping[str, int]
    unknown: int
    null: int

    @classmethod
    def of(cls, encoder: Node) -> Coding:
        codes, unknown = encoder.attributes["codes"], encoder.attributes["unknown"]
        if (null := encoder.attributes.get("null")) is not None:
            return cls(codes, unknown, null)
        missing = missing_category(codes)
        return cls(codes, unknown, unknown if missing is None else codes[missing])

    def __call__(self, strings: np.ndarray) -> np.ndarray:
        codes = [self.codes.get(text, self.unknown) for text in strings.flat]
        return np.array(codes, np.int32).reshape(strings.shape)


def missing_category(codes: Mapping[str, int]) -> str | None:
    """The category that an encoder learnt for missing values, which converters write as `str` does.

    "None" is also a plain word, so it counts only in the last place, where scikit-learn puts None.
    """
    if (spelt := next((name for name in ("nan", "<NA>") if name in codes), None)) is not None:
        return spelt
    return "None" if "None" in codes and codes["None"] == max(codes.values()) else None


def _moves(node: Node, value: str) -> bool:
    """Whether the node does nothing with `value` but move its elements."""
    return moved_inputs(node).count(value) == node.inputs.count(value)


def unknown_integers(graph: Graph, inputs: Collection[str]) -> dict[str, int]:
    """For each integer input that is only ever looked up, a number that no look-up finds."""
    readers, unknown = graph.consumers(), {}
    for name in inputs:
        if (dtype := graph.tensor(name).dtype).kind not in "iu":
            continue
        if (keys := _keys_met(graph, readers, name)) is not None:
            span = range(max(np.iinfo(dtype).min, -_SMALL), min(np.iinfo(dtype).max + 1, _SMALL))
            if (free := next((n for n in span if not {n, str(n)} & keys), None)) is not None:
                unknown[name] = free
    return unknown


def _keys_met(graph: Graph, readers: dict[str, list[Node]], name: str) -> set[object] | None:
    """The keys that a value's elements are looked up in, or None if they have any other use."""
    keys, reached = set[object](), [name]
    for value in reached:
        if value in graph.outputs:
            return None
        for node in readers[value]:
            converts = node.op_type in ("Cast", "Truncate")
            if node.op_type == "Lookup":
                keys.update(node.attributes["table"].keys.tolist())
            elif node.op_type == "Encode":
                keys.update(node.attributes["codes"])
            elif graph.tensor(node.outputs[0]).dtype in _ROOMY if converts else _moves(node, value):
                reached += [output for output in node.outputs if output not in reached]
            elif node.op_type != "Shape":
                return None
    return keys


def code_strings(graph: Graph, inputs: Collection[str]) -> tuple[Graph, dict[str, Coding]]:
    """A graph that takes int32 codes for whichever string inputs it can, and their codings."""
    result, codings = graph.with_nodes([]), dict[str, Coding]()
    writers, replacements = graph.producers(), dict[Node, Node]()
    for values, encoders in _families(graph, inputs):
        coding = _common_coding(encoders)
        codings |= {name: coding for name in inputs if name in values}
        replacements |= {node: _recode(node, coding, len(encoders) == 1) for node in encoders}
        for name in values:
            result.types[name] = replace(graph.tensor(name), dtype=dtypes.INT32)
            if name in graph.constants:
                result.constants[name] = frozen(coding(graph.constants[name]))
            elif (take := writers.get(name)) and take.op_type == "Take":  # an imputer's filling
                table = coding(take.attributes["table"])
                replacements[take] = replace(take, attributes={"table": table})
    result.nodes = [replacements.get(node, node) for node in graph.nodes]
    return result, codings


def _families(graph: Graph, inputs: Collection[str]) -> Iterator[tuple[list[str], list[Node]]]:
    """Sets of string values that share elements and are only encoded, with their encoders."""
    writers, readers, seen = graph.producers(), graph.consumers(), set[str]()
    for name in inputs:
        if name in seen or graph.tensor(name).dtype != dtypes.STRING:
            continue
        values, encoders, closed = [name], [], True
        for value in values:
            movers = [node for node in readers[value] if _moves(node, value)]
            others = [n for n in readers[value] if n not in movers and n.op_type != "Shape"]
            encoders += others
            closed &= value not in graph.outputs and all(n.op_type == "Encode" for n in others)
            if (writer := writers.get(value)) is None:
                closed &= value in inputs or value in graph.constants
            elif moved_inputs(writer):
                movers.append(writer)
            else:
                closed &= writer.op_type == "Take"
            for node in movers:
                linked = dict.fromkeys([*moved_inputs(node), *node.outputs])
                values += [other for other in linked if other and other not in values]
        seen.update(values)
        if closed and all(isinstance(graph.types[value], TensorType) for value in values):
            yield values, encoders


def _common_coding(encoders: list[Node]) -> Coding:
    if len(encoders) == 1:
        return Coding.of(encoders[0])
    keys = dict.fromkeys(key for node in encoders for key in node.attributes["codes"])
    return Coding({key: code for code, key in enumerate(keys)}, len(keys), len(keys) + 1)


def _recode(encoder: Node, coding: Coding, alone: bool) -> Node:
    """What takes an encoder's place, once its input holds the codes of `coding`."""
    if alone:
        return replace(encoder, op_type="Identity", domain="", attributes={})
    own = Coding.of(encoder)
    table = [*(own.codes.get(key, own.unknown) for key in coding.codes), own.unknown, own.null]
    return replace(encoder, op_type="Take", attributes={"table": np.array(table, np.int32)})
