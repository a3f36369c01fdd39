"""After a run has failed, find the cell that an encoder refused.

A kernel can only say that some value was in no category. This costs nothing until that happens.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from gpurt.errors import InputError
from gpurt.graph import Graph, Node
from gpurt.tables.errors import CellError
from gpurt.tables.inputs import Column


def refused_cell(
    graph: Graph, compute: Callable[[str], np.ndarray], given: Mapping[str, list[Column]]
) -> CellError | None:
    """`compute` gives any value of the graph for the rows that failed."""
    writers = graph.producers()
    for node in graph.nodes:
        if node.op_type != "Indicator" or not node.attributes["strict"]:
            continue
        try:
            refused = compute(node.inputs[0]) >= node.attributes["depth"]
        except InputError:
            return None
        inputs = [name for name in _sources(node.inputs[0], writers) if name in given]
        if not refused.any() or not inputs or refused.shape[:1] != (len(given[inputs[0]][0][1]),):
            continue

        refusal = f"in none of the categories of {node.label}, which refuses unknown ones"
        # The encoder may see a pick from several columns: the culprit is one that holds its value.
        at = tuple(np.argwhere(refused)[0])
        row, seen = int(at[0]), compute(_looked_up(node, writers))[at]
        for name in inputs:
            fed = compute(name)[row : row + 1].ravel()
            same = (fed == seen) | ((fed != fed) & (seen != seen))
            if same.any() or len(inputs) == len(given[name]) == 1:
                column, values = given[name][int(same.argmax()) % len(given[name])]
                value = values[row].as_py()
                shown = "null" if value is None else f"{value!r:.60}"
                return CellError(row, column, f"{shown} is {refusal}")
        return CellError(row, None, f"a value is {refusal}")
    return None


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
