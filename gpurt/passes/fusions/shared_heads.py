"""Let attention read grouped keys and values as they are. Exporters copy them for each head."""

from __future__ import annotations

from dataclasses import replace

from gpurt.graph import Graph, Node
from gpurt.passes.matching.patterns import Patterns, rewritten

_SWAP = (0, 1, 3, 2)


def share_heads(graph: Graph) -> Graph:
    return rewritten(graph, _share, "FusedAttention")


def _share(patterns: Patterns, attention: Node) -> None:
    q, kt, v, *masks = attention.inputs
    keys, values = _unrepeated(patterns, _untransposed(patterns, kt)), _unrepeated(patterns, v)
    if not keys or not values or keys[1] != values[1]:
        return
    builder = patterns.replace(attention, attention)
    grouped = replace(attention, attributes=attention.attributes | {"group": keys[1]})
    kt = builder.emit("Transpose", [keys[0]], perm=_SWAP)
    builder.like(grouped, [q, kt, values[0], *masks], attention.outputs)


def _untransposed(patterns: Patterns, name: str) -> str:
    """What has its last two axes swapped to give this, perhaps while its first two are joined."""
    if turn := patterns.producer(name, "Transpose"):
        return turn.inputs[0] if turn.attributes.get("perm") == _SWAP else ""
    if not (chain := _chain(patterns, name, ["Reshape"], ["Transpose"], ["Reshape"])):
        return ""
    match [patterns.graph.tensor(x).shape for x in chain]:
        case [(batch, heads, width, tokens), turned, (rows, *matrix), source]:
            joined = matrix == [tokens, width] and source == (batch, heads, tokens, width)
            turn = patterns.producer(chain[1], "Transpose")
            swaps = turn and turn.attributes.get("perm") == (0, 2, 1)
            return chain[-1] if joined and swaps and turned == (rows, width, tokens) else ""
    return ""


def _unrepeated(patterns: Patterns, name: str) -> tuple[str, int] | None:
    """What has each of its heads repeated to give this, and how many times."""
    chain = _chain(patterns, name, ["Reshape"], ["Expand"], ["Unsqueeze", "Reshape"])
    match [patterns.graph.tensor(x).shape for x in chain]:
        case [joined, (batch, int(heads), int(group), *matrix), lifted, source] if group > 0:
            lengths = [(heads * group,), (heads, 1), (heads,)]
            expected = [(batch, *middle, *matrix) for middle in lengths]
            if len(matrix) == 2 and [joined, lifted, source] == expected:
                return chain[-1], group
    return None


def _chain(patterns: Patterns, name: str, *kinds: list[str]) -> list[str]:
    """The value and those before it, if they come from nodes of these kinds in turn."""
    names = [name]
    for op_types in kinds:
        if not (node := patterns.producer(names[-1], *op_types)):
            return []
        names.append(node.inputs[0])
    return names
