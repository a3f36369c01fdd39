"""Merge connected elementwise nodes into one, which makes a single pass over memory.

A chain has one output, and nothing outside it reads its other values, so merging can neither form
a cycle nor repeat work. Nodes that a GPU plan would run on the host are left as they are.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gpurt import dtypes
from gpurt.devices.formula import Formula, Term, literal
from gpurt.graph import Graph, Node
from gpurt.ops.binding import FAILURES
from gpurt.ops.registry import operator_of
from gpurt.ops.rules import MAX_INPUTS, RuleOperator
from gpurt.passes.analyses.placement import host_nodes
from gpurt.types import TensorType

MAX_NODES = 48  # of one chain; a longer one compiles slowly and saves no more


@dataclass(eq=False)
class _Chain:
    nodes: list[Node] = field(default_factory=list)  # last to first
    reads: set[str] = field(default_factory=set)  # the arrays that come from outside


def fuse_elementwise(graph: Graph) -> Graph:
    host, readers = host_nodes(graph), graph.consumers()
    chains = _find_chains(graph, host, readers)
    outputs, fresh = set(graph.outputs), set[str]()
    result = graph.with_nodes([])
    for node in graph.nodes:
        chain = chains.get(node)
        if chain is None:
            result.nodes.append(node)
            if operator_of(node).fresh and node not in host:
                fresh.add(node.outputs[0])
        elif node is chain.nodes[0]:
            own = fresh.intersection(chain.reads).difference(outputs)
            dead = {name for name in own if all(chains.get(r) is chain for r in readers[name])}
            if not (fused := _merged(chain, graph, dead)):
                result.nodes.extend(reversed(chain.nodes))
                continue
            # A lone node keeps its own name unless a literal or a spare buffer is to be had.
            unchanged = {*fused.inputs} == {*node.inputs} and not fused.attributes["spare"]
            result.nodes.append(node if unchanged and len(chain.nodes) == 1 else fused)
            if fused.attributes["formula"].steps:
                fresh.add(node.outputs[0])
    return result


def as_formula(node: Node, graph: Graph) -> Node | None:
    """An elementwise node as an `Elementwise`, if a formula can stand for it."""
    if node.op_type == "Elementwise":
        return node
    return _merged(_Chain([node]), graph, set()) if _can_fuse(node, graph) else None


def _find_chains(
    graph: Graph, host: set[Node], readers: dict[str, list[Node]]
) -> dict[Node, _Chain]:
    """Working backwards, a node joins the chain that holds all of its readers."""
    chains, outputs = dict[Node, _Chain](), set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in host or not _can_fuse(node, graph):
            continue
        name = node.outputs[0]
        reads = {n for n in node.inputs if n and not _is_literal(n, graph)}
        chain, *others = {chains.get(reader) for reader in readers[name]} or {None}
        fits = chain and len(chain.nodes) < MAX_NODES and len(chain.reads | reads) <= MAX_INPUTS + 1
        if chain is None or not fits or others or name in outputs:
            chain = _Chain()
        chain.nodes.append(node)
        chain.reads = (chain.reads | reads) - {name}
        chains[node] = chain
    return chains


def _can_fuse(node: Node, graph: Graph) -> bool:
    function, types = operator_of(node).function, graph.types_of(node.inputs)
    return (
        isinstance(function, RuleOperator)
        and all(isinstance(t, TensorType) and t.dtype.kind != "c" for t in filter(None, types))
        and function.is_formula(types)
    )


def _is_literal(name: str, graph: Graph) -> bool:
    return name in graph.constants and graph.constants[name].size == 1


def _merged(chain: _Chain, graph: Graph, dead: set[str]) -> Node | None:
    """The chain as one node, or None if a node is invalid and had better report that itself."""
    nodes, terms, inputs = chain.nodes[::-1], dict[str, Term](), dict[str, Term]()
    claimed = set[Term]()
    for node in nodes:
        for name in filter(None, node.inputs):
            if name not in terms:
                dtype = dtypes.storage(graph.tensor(name).dtype)
                if _is_literal(name, graph):
                    terms[name] = literal(graph.constants[name], dtype)
                else:
                    terms[name] = inputs[name] = Term(dtype)
        try:
            terms[node.outputs[0]] = term = _trace(node, graph, terms)
        except FAILURES:
            return None
        for new in term.ancestry(stop=claimed.__contains__):
            claimed.add(new)
            new.origin = "" if node.label == nodes[0].label else node.label

    formula = Formula.of(list(inputs.values()), term)
    spare = tuple(i for i, name in enumerate(inputs) if name in dead)
    origins = tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))
    attributes = {"formula": formula, "spare": spare}
    return Node("Elementwise", tuple(inputs), nodes[-1].outputs, attributes, origins=origins)


def _trace(node: Node, graph: Graph, terms: dict[str, Term]) -> Term:
    operator = operator_of(node)
    assert isinstance(operator.function, RuleOperator)
    types = graph.types_of(node.inputs), graph.types_of(node.outputs)
    keywords = operator.keywords(node.attributes, *types)
    return operator.function.trace([terms.get(name) for name in node.inputs], **keywords)
