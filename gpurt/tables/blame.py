"""After a run has failed, find the cell that an encoder or a check refused.

A kernel can only say that some value was refused. This costs nothing until that happens.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from gpurt.errors import InputError
from gpurt.graph import Graph, Node
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Given

Compute = Callable[[str], np.ndarray]
_IN_PLACE = "Encode", "Identity", "Take", "Lookup", "Ufunc", "YeoJohnson"  # keep columns apart


def refused_cell(graph: Graph, compute: Compute, given: Given) -> CellError | None:
    """`compute` gives any value of the graph for the rows that failed."""
    writers, compute = graph.producers(), cache(compute)
    for node in graph.nodes:
        find = _in_recipes if node.op_type == "Columns" else _in_indicator
        try:
            if cell := find(node, writers, compute, given):
                return cell
        except InputError:
            return None
    return None


def _in_recipes(
    node: Node, writers: dict[str, Node], compute: Compute, given: Given
) -> CellError | None:
    for recipe in node.attributes["columns"]:
        if not recipe.checks:
            continue
        value, index = node.inputs[recipe.source], recipe.index
        for refused, message in recipe.follow(compute(value)[:, index])[1]:
            row = int(refused.argmax())
            while (writer := writers.get(value)) and writer.op_type in ("Columns", *_IN_PLACE):
                if writer.op_type == "Columns":
                    earlier = writer.attributes["columns"][index]
                    value, index = writer.inputs[earlier.source], earlier.index
                else:
                    value = writer.inputs[0]
            if index >= len(given.get(value, ())):
                return CellError(row, None, message)
            column, values = given[value][index]
            return CellError(row, column, f"it is {_shown(values[row].as_py())}, and {message}")
    return None


def _in_indicator(
    node: Node, writers: dict[str, Node], compute: Compute, given: Given
) -> CellError | None:
    if node.op_type != "Indicator" or not node.attributes["strict"]:
        return None
    refused = compute(node.inputs[0]) >= node.attributes["depth"]
    inputs = [name for name in _sources(node.inputs[0], writers) if name in given]
    if not refused.any() or not inputs or refused.shape[:1] != (len(given[inputs[0]][0][1]),):
        return None

    refusal = f"in none of the categories of {node.label}, which refuses unknown ones"
    # The encoder may see a pick from several columns: the culprit is one that holds its value.
    at = tuple(np.argwhere(refused)[0])
    row, seen = int(at[0]), compute(_looked_up(node, writers))[at]
    for name in inputs:
        fed = compute(name)[row : row + 1].ravel()
        same = (fed == seen) | ((fed != fed) & (seen != seen))
        if same.any() or len(inputs) == len(given[name]) == 1:
            column, values = given[name][int(same.argmax()) % len(given[name])]
            return CellError(row, column, f"{_shown(values[row].as_py())} is {refusal}")
    return CellError(row, None, f"a value is {refusal}")


def _shown(value: object) -> str:
    return "null" if value is None else f"{value!r:.60}"


def _looked_up(indicator: Node, writers: dict[str, Node]) -> str:
    """The value from which the indicator's codes were made."""
    value = indicator.inputs[0]
    while value in writers and writers[value].origins == indicator.origins:
        value = writers[value].inputs[0]
    return value


def _sources(value: str, writers: dict[str, Node]) -> Iterator[str]:
    """The inputs and constants that a value depends on."""
    reached = [value]
    for name in reached:
        if name in writers:
            reached += [other for other in writers[name].inputs if other not in reached]
        else:
            yield name
