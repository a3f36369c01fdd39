"""Graph rewrites, one to a file. Each returns a new graph that computes the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpurt.graph import Graph
from gpurt.options import GraphOptimizationLevel
from gpurt.passes.fusions.attention import fuse_attention
from gpurt.passes.fusions.convolution import fuse_convolution
from gpurt.passes.fusions.distances import fuse_distances
from gpurt.passes.fusions.elementwise import fuse_elementwise
from gpurt.passes.fusions.features import fuse_features
from gpurt.passes.fusions.gelu import fuse_gelu
from gpurt.passes.fusions.layers import fuse_layers
from gpurt.passes.fusions.lone_trees import join_lone_trees
from gpurt.passes.fusions.matmuls import merge_products, plain_products
from gpurt.passes.fusions.norms import fuse_norms
from gpurt.passes.fusions.softmax import fuse_softmax
from gpurt.passes.rewrites.batch_norm import lower_batch_norm
from gpurt.passes.rewrites.fold import fold_constants
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.passes.rewrites.prune import prune
from gpurt.passes.rewrites.reshapes import constant_reshapes
from gpurt.passes.rewrites.strings import defer_strings

Pass = Callable[[Graph], Graph]

# Placement relies on these, so they run at every level.
REQUIRED: list[Pass] = [
    drop_identities,
    fold_constants,
    defer_strings,
]

# Large patterns come first: a smaller fusion would break them up.
FUSIONS: list[Pass] = [
    constant_reshapes,
    join_lone_trees,
    fuse_features,
    fuse_distances,
    fuse_convolution,
    lower_batch_norm,
    plain_products,
    fuse_softmax,
    fuse_attention,
    fuse_gelu,
    fuse_norms,
    merge_products,
    fuse_layers,
    fuse_elementwise,  # last, since it hides the operators that the others look for
]


def optimize(graph: Graph, level: GraphOptimizationLevel) -> Graph:
    fusing = level >= GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return _apply(graph, [*REQUIRED, *FUSIONS] if fusing else REQUIRED)


def _apply(graph: Graph, passes: Sequence[Pass]) -> Graph:
    """Run the passes, dropping what each leaves unused, and then do the same in subgraphs."""
    graph = prune(graph)
    for rewrite in passes:
        before, graph = graph, rewrite(graph)
        if graph.nodes != before.nodes:
            graph = prune(graph)
    for i, node in enumerate(graph.nodes):
        if bodies := {key: _apply(body, passes) for key, body in node.subgraphs.items()}:
            graph.nodes[i] = replace(node, attributes=node.attributes | bodies)
    return graph
