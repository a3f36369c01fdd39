"""Keep values in eight bits through the operators that only move or pick them.

A DequantizeLinear goes down past those operators, until it meets a layer that reads the codes
themselves, or a QuantizeLinear that only undoes it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.ops.registry import moved_inputs, operator_of
from gpurt.passes.matching.patterns import Patterns
from gpurt.passes.matching.quantization import Coding, coding_of
from gpurt.passes.rewrites.identities import drop_identities


class _Coded(NamedTuple):
    """What a real value is made from."""

    codes: str
    coding: Coding
    dequantize: Node


def keep_codes(graph: Graph) -> Graph:
    if not any(node.op_type == "DequantizeLinear" for node in graph.nodes):
        return graph
    patterns, coded = Patterns(graph), dict[str, _Coded]()
    fixed = {"", *graph.constants}  # weights are left where layers look for them
    for node in graph.nodes:
        source = coded.get(node.inputs[0]) if node.inputs else None
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        elif node.op_type == "DequantizeLinear":
            if coding := coding_of(patterns, node):
                coded[node.outputs[0]] = _Coded(node.inputs[0], coding, node)
        elif source and _undoes(patterns, node, source):
            patterns.replace(node, node).emit("Identity", [source.codes], *node.outputs)
        elif source and (inputs := _on_codes(patterns, node, coded)):
            builder = patterns.replace(node, node)
            results = builder.like(node, inputs, [source.coding.dtype] * len(node.outputs))
            for real, codes in zip(node.outputs, results, strict=True):
                coded[real] = source._replace(codes=codes)
                _dequantize(builder, coded[real], real)
    return drop_identities(patterns.result())


def _undoes(patterns: Patterns, node: Node, source: _Coded) -> bool:
    return node.op_type == "QuantizeLinear" and coding_of(patterns, node) == source.coding


def _dequantize(builder: Builder, coded: _Coded, real: str) -> None:
    node = coded.dequantize
    builder.standing_for(node).like(node, [coded.codes, *node.inputs[1:]], [real])


def _on_codes(patterns: Patterns, node: Node, coded: dict[str, _Coded]) -> list[str] | None:
    """The inputs with which the node gives the codes of its results, if there are any."""
    source, others = coded[node.inputs[0]], list(node.inputs[1:])
    if node.op_type == "MaxPool":
        # A window of padding alone gives the lowest float, which is a code only once saturated.
        reader = patterns.only_reader(node.outputs[0], "QuantizeLinear")
        fits = len(node.outputs) == 1 and reader and _undoes(patterns, reader, source)
        return [source.codes] if fits else None
    if node.op_type == "Pad" and others:
        pads, value, *axes = (*others, "") if len(others) == 1 else others
        if value and patterns.scalar(value, 1) != 0:
            return None
        zero = np.array(source.coding.zero, source.coding.dtype)
        return [source.codes, pads, patterns.graph.add_constant("zero", zero), *axes]
    moved = moved_inputs(node)
    if node.inputs[0] not in moved or operator_of(node).generates or not all(node.outputs):
        return None
    if any(name not in coded or coded[name].coding != source.coding for name in moved):
        return None
    return [coded[name].codes if name in moved else name for name in node.inputs]
