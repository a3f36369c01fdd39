"""Graph rewrites, one to a file. Each returns a new graph that computes the same outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpurt.graph import Graph
from gpurt.ops.registry import operator_of
from gpurt.options import GraphOptimizationLevel
from gpurt.passes.fusions.attention import fuse_attention
from gpurt.passes.fusions.classifiers import fuse_classifiers
from gpurt.passes.fusions.convolution import fuse_convolution
from gpurt.passes.fusions.distances import fuse_distances
from gpurt.passes.fusions.elementwise import fuse_elementwise
from gpurt.passes.fusions.features import fuse_features
from gpurt.passes.fusions.gelu import fuse_gelu
from gpurt.passes.fusions.integer_layers import recognize_integer_layers
from gpurt.passes.fusions.integer_results import finish_integer_layers
from gpurt.passes.fusions.layers import fuse_layers
from gpurt.passes.fusions.lone_trees import join_lone_trees
from gpurt.passes.fusions.matmuls import merge_products, merge_small_products, plain_products
from gpurt.passes.fusions.norms import fuse_norms
from gpurt.passes.fusions.packed_products import fuse_packed_products
from gpurt.passes.fusions.shared_heads import share_heads
from gpurt.passes.fusions.softmax import fuse_softmax
from gpurt.passes.rewrites.batch_norm import lower_batch_norm
from gpurt.passes.rewrites.codes import keep_codes
from gpurt.passes.rewrites.duplicates import share_between_layers
from gpurt.passes.rewrites.fold import fold_constants
from gpurt.passes.rewrites.half_precision import compute_in_float32
from gpurt.passes.rewrites.identities import drop_identities
from gpurt.passes.rewrites.narrow_weights import gather_before_widening
from gpurt.passes.rewrites.packed_weights import multiply_packed
from gpurt.passes.rewrites.prune import prune
from gpurt.passes.rewrites.shape_arithmetic import hoist_shape_arithmetic
from gpurt.passes.rewrites.strings import defer_strings
from gpurt.symbols import symbol
from gpurt.types import shape_of, with_shape

Pass = Callable[[Graph], Graph]

# Large patterns come first: a smaller fusion would break them up.
FUSIONS: list[Pass] = [
    share_between_layers,
    join_lone_trees,
    fuse_features,
    fuse_distances,
    fuse_convolution,
    lower_batch_norm,
    plain_products,
    multiply_packed,
    fuse_softmax,
    fuse_attention,
    share_heads,
    fuse_gelu,
    finish_integer_layers,
    fuse_norms,
    compute_in_float32,
    merge_products,
    merge_small_products,
    fuse_packed_products,
    fuse_classifiers,
    fuse_layers,
    fuse_elementwise,  # last, since it hides the operators that the others look for
]
_CPU_ONLY, _GPU_ONLY = {compute_in_float32, merge_small_products}, {merge_products}


def optimize(
    graph: Graph, level: GraphOptimizationLevel, assume: bool = False, on_cpu: bool = False
) -> Graph:
    """Run the passes, dropping what each leaves unused, and then do the same in subgraphs.

    If it may `assume`, the result is right only for the runs that meet its `assumptions`.
    """
    graph = prune(graph)
    measures = any(operator_of(node).shape_only for node in graph.nodes)
    fold = partial(fold_constants, assume=assume and measures)
    fuses = level >= GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    # Placement relies on those that run at every level.
    passes: list[Pass] = [drop_identities, gather_before_widening]
    passes += [keep_codes, recognize_integer_layers] if fuses else []
    passes += [fold, hoist_shape_arithmetic, defer_strings]
    passes += FUSIONS if fuses else []
    skipped = _GPU_ONLY if on_cpu else _CPU_ONLY
    for rewrite in (each for each in passes if each not in skipped):
        before, graph = graph, rewrite(graph)
        if graph.nodes != before.nodes:
            graph = prune(graph)
    for i, node in enumerate(graph.nodes):
        bodies = {k: optimize(_apart(g), level, on_cpu=on_cpu) for k, g in node.subgraphs.items()}
        if bodies:
            graph.nodes[i] = replace(node, attributes=node.attributes | bodies)
    return graph


def _apart(body: Graph) -> Graph:
    """A subgraph that knows its inputs' lengths only by measuring them, as a main graph does."""
    body = body.with_nodes(body.nodes)
    for name in body.inputs:
        shape = shape_of(body.types[name])
        own = shape and tuple(n if isinstance(n, int) else symbol() for n in shape)
        body.types[name] = with_shape(body.types[name], own)
    return body
