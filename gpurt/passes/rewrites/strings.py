"""Keep strings as codes and a dictionary for as long as possible, so that work stays on the device.

`Take` from a table of strings is the only way that the device's results become text. This pass
moves it past the operators that only rearrange or compare strings, and cancels it against `Encode`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph, Node
from gpurt.passes.movers import MOVED_INPUTS
from gpurt.types import TensorType

_DATA = MOVED_INPUTS | {"Equal": slice(None)}  # the inputs that can as well be codes


def defer_strings(graph: Graph) -> Graph:
    result = graph.with_nodes([])
    decoders: dict[str, Node] = {}  # the Take that produces each coded string value

    def emit(node: Node) -> None:
        result.nodes.append(node)
        if node.op_type == "Take" and node.attributes["table"].dtype == dtypes.STRING:
            decoders[node.outputs[0]] = node

    def is_coded(name: str) -> bool:
        return name in decoders or (
            name in graph.constants and graph.constants[name].dtype == object
        )

    for node in graph.nodes:
        data = node.inputs[_DATA.get(node.op_type, slice(0))]
        if node.op_type == "Encode" and (decoder := decoders.get(node.inputs[0])):
            codes, unknown = node.attributes["codes"], node.attributes["unknown"]
            table = np.array([codes.get(s, unknown) for s in decoder.attributes["table"]], np.int32)
            emit(replace(node, op_type="Take", inputs=decoder.inputs, attributes={"table": table}))
        elif data and all(map(is_coded, data)) and all(node.outputs):
            for new in _on_codes(node, result, decoders):
                emit(new)
        else:
            emit(node)
    return result


def _on_codes(node: Node, graph: Graph, decoders: dict[str, Node]) -> list[Node]:
    """`node` working on codes in one common dictionary, and then the decoding of its results."""
    vocabulary: dict[str, int] = {}
    nodes, inputs = [], list(node.inputs)

    def codes_of(strings: np.ndarray) -> np.ndarray:
        found = [vocabulary.setdefault(s, len(vocabulary)) for s in strings.flat]
        return np.array(found, np.int32).reshape(strings.shape)

    def coded_twin(name: str) -> str:
        return graph.add_value(name, TensorType(dtypes.INT32, graph.tensor(name).shape))

    for i in range(len(inputs))[_DATA[node.op_type]]:
        if decoder := decoders.get(inputs[i]):
            inputs[i], table = coded_twin(inputs[i]), codes_of(decoder.attributes["table"])
            nodes.append(replace(decoder, outputs=(inputs[i],), attributes={"table": table}))
        else:
            inputs[i] = graph.add_constant(inputs[i], codes_of(graph.constants[inputs[i]]))
    if node.op_type == "Equal":
        return [*nodes, replace(node, inputs=tuple(inputs))]

    # A spare entry keeps the table from being empty.
    outputs, table = tuple(map(coded_twin, node.outputs)), np.array([*vocabulary, ""], object)
    nodes.append(replace(node, inputs=tuple(inputs), outputs=outputs))
    for codes, name in zip(outputs, node.outputs, strict=True):
        nodes.append(Node("Take", (codes,), (name,), {"table": table}, origins=node.origins))
    return nodes
