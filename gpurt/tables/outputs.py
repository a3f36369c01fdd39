"""Turn a model's outputs into named Arrow columns, without ZipMap's dicts or Python strings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpurt import dtypes
from gpurt.errors import InputError, UnsupportedError
from gpurt.graph import Graph, Node
from gpurt.ops.ml.common import class_labels
from gpurt.tables.errors import listed
from gpurt.types import TensorType

# Column `k` of their result comes from column `k` of an input.
_KEEP_COLUMNS = {
    *("Add", "Cast", "Clip", "Div", "Exp", "Log", "Mul", "Sub"),
    *("LogSoftmax", "Normalizer", "Sigmoid", "Softmax"),
}


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    value: str  # what is computed in its place
    classes: Sequence[Any] | None = None  # a label for each column
    strings: pa.Array | None = None  # what the value's elements stand for, if they are codes

    def columns(self, array: np.ndarray, rows: int) -> Iterator[tuple[str, pa.Array]]:
        if array.shape[:1] != (rows,):
            shape = f"has shape {list(array.shape)} for {rows} rows"
            raise InputError(f"output {self.name!r} {shape}, so it makes no column; use `run`")
        width = math.prod(array.shape[1:])
        classes = self.classes if self.classes and len(self.classes) == width else None
        if width == 1 and not classes:
            yield self.name, self._column(array)
        elif sum(length != 1 for length in array.shape[1:]) > 1:
            yield self.name, nest(self._column(array), array.shape[1:])
        else:
            by_column = array.reshape(rows, width).T
            for label, column in zip(classes or range(width), by_column, strict=True):
                yield f"{self.name}_{label}", self._column(column)

    def _column(self, array: np.ndarray) -> pa.Array:
        if array.dtype.kind == "c":
            raise UnsupportedError(f"output {self.name!r} is complex, which no column can hold")
        type_ = pa.string() if array.dtype == dtypes.STRING else None
        column = pa.array(dtypes.widen(array).ravel(), type_)
        return column if self.strings is None else self.strings.take(column)


def nest(values: pa.Array, row: tuple[int, ...]) -> pa.Array:
    """A flat array as a column of lists, each of the shape `row`."""
    for length in reversed(row):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return values


def unnested(column: pa.Array) -> tuple[pa.Array, tuple[int, ...]]:
    """What `nest` was given, and the shape of all the rows."""
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type) and not column.null_count:
        shape, column = [*shape, column.type.list_size], column.flatten()
    return column, tuple(shape)


def require_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"column names collide: the result would have {listed(repeated)} twice")


def plan_outputs(
    graph: Graph, names: Sequence[str], stated: Mapping[str, list[Any]]
) -> list[Output]:
    """How to get each output that depends on the rows.

    `names` are what users call them, and the model has `stated` the classes of some.
    """
    writers, classes = graph.producers(), _class_scores(graph)
    varying, outputs = set(graph.inputs), []
    for step in graph.nodes:
        varying.update(step.outputs if varying.intersection(step.inputs) else ())
    for name, value in zip(names, graph.outputs, strict=True):
        node = writers.get(value)
        if value not in varying:  # such as the list of classes that skl2onnx can add
            continue
        if node and node.op_type == "ZipMap":
            outputs.append(Output(name, node.inputs[0], class_labels(node.attributes).tolist()))
        elif not isinstance(type_ := graph.types[value], TensorType):
            raise UnsupportedError(f"output {name!r} is a {type_}, so no column; use `run`")
        elif node and node.op_type == "Take" and type_.dtype == dtypes.STRING:
            strings = pa.array(node.attributes["table"], pa.string())
            outputs.append(Output(name, node.inputs[0], strings=strings))
        else:
            outputs.append(Output(name, value, stated.get(name) or classes.get(value)))
    if not outputs:
        raise UnsupportedError("none of the model's outputs depends on its inputs; use `run`")
    return outputs


def _class_scores(graph: Graph) -> dict[str, list[Any]]:
    """The values that have a column for each class of a classifier, and those classes."""
    readers, classes = graph.consumers(), {}
    for node in graph.nodes:
        classes.update(_classifier(node, readers) or _arg_max(node, graph, readers))
    for node in graph.nodes:
        inherited = [classes[name] for name in node.inputs if name in classes]
        if node.op_type in _KEEP_COLUMNS and inherited:
            classes.setdefault(node.outputs[0], inherited[0])
    return classes


def _classifier(node: Node, readers: dict[str, list[Node]]) -> dict[str, list[Any]]:
    attributes = node.attributes
    if "scoring" not in attributes or len(node.outputs) != 2:
        return {}
    labels = attributes.get("codes", attributes["scoring"].labels)
    if node.op_type == "SupportVectors" and attributes["platt"] is None and len(labels) > 2:
        return {}  # its columns are pairs of classes, even where three classes make three pairs
    takes = [reader for reader in readers[node.outputs[0]] if reader.op_type == "Take"]
    return {node.outputs[1]: (takes[0].attributes["table"] if takes else labels).tolist()}


def _arg_max(node: Node, graph: Graph, readers: dict[str, list[Node]]) -> dict[str, list[Any]]:
    """A classifier that is written out ends by picking `classes[argmax(scores)]`."""
    if node.op_type == "ArgMax" and node.attributes.get("axis") in (1, -1):
        for reader in readers[node.outputs[0]]:
            table = graph.constants.get(reader.inputs[0])
            if reader.op_type in ("ArrayFeatureExtractor", "Gather") and np.ndim(table) == 1:  # type: ignore[arg-type]
                return {node.inputs[0]: graph.constants[reader.inputs[0]].tolist()}
    return {}
