"""Put an ONNX model together node by node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 3, "com.microsoft": 1}

Feeds = dict[str, np.ndarray]


class Builder:
    """The inputs are declared from sample feeds, with the number of rows left open."""

    def __init__(self, sample: Feeds) -> None:
        self.graph = helper.make_graph([], "model", [], [])
        for name, x in sample.items():
            shape = [None, *x.shape[1:]]
            self.graph.input.append(helper.make_tensor_value_info(name, _code(x.dtype), shape))

    def node(
        self, op_type: str, inputs: Sequence[Any], outputs: int, **attributes: Any
    ) -> list[str]:
        """An input is a value's name, or else a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"{op_type}_{len(self.graph.node)}_{i}" for i in range(outputs)]
        lists = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
        domain = next((d for d in ("", ML) if onnx.defs.has(op_type, d)), "com.microsoft")
        self.graph.node.append(helper.make_node(op_type, names, results, domain=domain, **lists))
        return results

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(op_type, inputs, 1, **attributes)[0]

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def output(self, name: str, dtype: Any, *shape: int | None) -> Builder:
        self.graph.output.append(helper.make_tensor_value_info(name, _code(dtype), shape))
        return self

    def classifier(
        self, label: str, scores: str, classes: Sequence[int | str], zipmap: bool = False
    ) -> ModelProto:
        """Finish with a label and its scores, which a ZipMap turns into a dict for each row."""
        named = isinstance(classes[0], str)
        label_type = object if named else np.int64
        self.output(label, label_type, None)
        if not zipmap:
            return self.output(scores, np.float32, None, len(classes)).model()
        labels = {"classlabels_strings" if named else "classlabels_int64s": list(classes)}
        score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        rows = helper.make_sequence_type_proto(helper.make_map_type_proto(_code(label_type), score))
        self.graph.output.append(helper.make_value_info(self.op("ZipMap", scores, **labels), rows))
        return self.model()

    def model(self) -> ModelProto:
        imports = [helper.make_opsetid(*item) for item in OPSETS.items()]
        return helper.make_model(self.graph, opset_imports=imports, ir_version=10)


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
