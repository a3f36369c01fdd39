"""Tell which nodes a convolution or a dense layer can apply to its sums as it writes them."""

from __future__ import annotations

import math

import numpy as np

from gpurt.devices.epilogue import GELU, RELU, Activation
from gpurt.graph import Graph, Node


def activation_of(node: Node, sums: str, graph: Graph) -> Activation | None:
    if node.inputs[0] != sums:
        return None
    match node.op_type:
        case "Relu":
            return RELU
        case "LeakyRelu":
            return Activation(slope=node.attributes["alpha"])
        case "Gelu" if node.attributes.get("approximate") == "none":
            return GELU
        case "Clip":
            largest = float(np.finfo(graph.tensor(sums).dtype).max)
            bounds = [node.attributes.get("min", -largest), node.attributes.get("max", largest)]
            for i, name in enumerate(node.inputs[1:]):
                if name:
                    bound = graph.constants.get(name)
                    bounds[i] = math.nan if bound is None or bound.ndim else float(bound)
            return None if any(map(math.isnan, bounds)) else Activation(1.0, *bounds)
    return None
