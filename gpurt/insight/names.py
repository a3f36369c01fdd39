"""What to call values and nodes in front of people."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from gpurt.graph import Graph

_OURS = re.compile(r"(.*?)(~[0-9]+)+", re.DOTALL)
_LISTED = 10


def value_names(graph: Graph) -> dict[str, str]:
    """The graph's values, with those that gpurt added numbered from 1, the same in every load."""
    counts, names = Counter[str](), {}
    for name in [*graph.inputs, *graph.producers(), *graph.outputs]:
        if name not in names and (ours := _OURS.fullmatch(name)):
            counts[ours[1]] += 1
            names[name] = f"{ours[1]}~{counts[ours[1]]}"
        names.setdefault(name, name)
    return names


def summarise(nodes: Sequence[str]) -> list[str]:
    """Labels such as "Add node 'sum'" in short: each by name, or if they are many, by kind."""
    if len(nodes) <= _LISTED:
        return [label.replace(" node '", " '", 1) for label in nodes]
    kinds = Counter(label.partition(" node '")[0] for label in nodes)
    return [kind if count == 1 else f"{count} x {kind}" for kind, count in kinds.items()]
