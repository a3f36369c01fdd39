"""Keep strings as codes and a dictionary for as long as possible, so that work stays on the device.

`Take` from a table of strings is the only way that the device's results become text. This pass
moves it past the operators that only rearrange or compare strings, and cancels it against `Encode`.
"""

from __future__ import annotations

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.ops.builder import Builder
from gpurt.ops.registry import moved_inputs


def defer_strings(graph: Graph) -> Graph:
    result = graph.with_nodes([])
    decoders: dict[str, Node] = {}  # the Take that produces each coded string value

    def is_coded(name: str) -> bool:
        constant = graph.constants.get(name)
        return name in decoders if constant is None else constant.dtype == dtypes.STRING

    for node in graph.nodes:
        builder = Builder(result, node.origins, nodes=[])
        data = node.inputs if node.op_type == "Equal" else moved_inputs(node)
        if node.op_type == "Encode" and (decoder := decoders.get(node.inputs[0])):
            codes, unknown = node.attributes["codes"], node.attributes["unknown"]
            table = np.array([codes.get(s, unknown) for s in decoder.attributes["table"]], np.int32)
            builder.emit("Take", decoder.inputs, *node.outputs, table=table)
        elif data and all(map(is_coded, data)) and all(node.outputs):
            _on_codes(builder, node, decoders)
        for new in builder.nodes or [node]:
            result.nodes.append(new)
            if new.op_type == "Take" and new.attributes["table"].dtype == dtypes.STRING:
                decoders[new.outputs[0]] = new
    return result


def _on_codes(builder: Builder, node: Node, decoders: dict[str, Node]) -> None:
    """`node` working on codes in one common dictionary, and then the decoding of its results."""
    graph, vocabulary = builder.graph, dict[str, int]()

    def codes_of(strings: np.ndarray) -> np.ndarray:
        found = [vocabulary.setdefault(s, len(vocabulary)) for s in strings.flat]
        return np.array(found, np.int32).reshape(strings.shape)

    def coded(name: str) -> str:
        if decoder := decoders.get(name):
            table, own = codes_of(decoder.attributes["table"]), builder.standing_for(decoder)
            return own.emit("Take", decoder.inputs, dtypes.INT32, table=table)
        is_text = name and graph.tensor(name).dtype == dtypes.STRING
        return graph.add_constant(name, codes_of(graph.constants[name])) if is_text else name

    inputs = list(map(coded, node.inputs))
    if node.op_type == "Equal":
        builder.like(node, inputs, node.outputs)
        return
    outputs = builder.like(node, inputs, [dtypes.INT32] * len(node.outputs))
    table = np.array([*vocabulary, ""], object)  # a spare entry keeps it from being empty
    for codes, name in zip(outputs, node.outputs, strict=True):
        builder.emit("Take", [codes], name, table=table)
