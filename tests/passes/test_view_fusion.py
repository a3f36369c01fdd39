"""Chains of views as one step: the same answers and the same complaints, for less."""

import numpy as np
import pytest

import gpurt
from gpurt.executor.compiler import compile_program
from gpurt.ops import views
from gpurt.ops.binding import HOST
from gpurt.passes.fusions.views import fuse_views

from models import assert_same, graph, i64, session

HEADS = """g (float[B, T, 12] x) => (q, k, v) <int64[4] heads = {0, 0, 2, 2}, int64[1] one = {1}> {
    a, b, c = Split <axis = 2, num_outputs = 3> (x)
    r = Reshape(a, heads)  q = Transpose <perm = [0, 2, 1, 3]> (r)
    t = Transpose(b)  k = Flatten(t)
    u = Unsqueeze(c, one)  v = Squeeze(u, one)
}"""
SIZED = """g (float[N, 6] x, int64[2] shape, int64[1] end) => (y) <int64[1] zero = {0},
        int64[3] wide = {2, 1, 1}> {
    t = Transpose(x)  [fold] r = Reshape(t, shape)  s = Slice(r, zero, end)  y = Expand(s, wide)
}"""
SHARED = """g (float[N, 6] x) => (t, a, b) <int64[1] flat = {-1}> {
    t = Transpose(x)  r = Reshape(t, flat)  a = Unsqueeze(r, flat)  b = Flatten(r)
}"""
LATE = (
    """g (float[N, 6] x, int64[2] n) => (y) { t = Transpose(x)  m = Abs(n)  y = Reshape(t, m) }"""
)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def fused(source):
    return fuse_views(session(graph(source), "cpu", optimize=False)._engine.model.graph)


CASES = {
    "heads": (HEADS, 1, [{"x": numbers(2, n, 12)} for n in (3, 1, 0, 3)]),
    "sized": (
        SIZED,
        1,
        [
            {"x": numbers(2, 6), "shape": i64(shape), "end": i64([end])}
            for shape, end in [([3, 4], 2), ([4, -1], 2), ([4, -1], -1), ([3, 4], 0)]
        ],
    ),
    "shared": (SHARED, 4, [{"x": numbers(2, 6)}]),
    "late": (LATE, 3, [{"x": numbers(2, 6), "n": i64([-3, 4])}]),
}


@pytest.mark.parametrize("case", CASES)
def test_fused_views_give_what_the_operators_give(device, case):
    source, steps, requests = CASES[case]
    plain, program = (
        session(graph(source), "cpu", optimize=False),
        compile_program(fused(source), HOST),
    )
    assert len(program.steps) == steps
    loaded = session(graph(source), device)
    for feeds in requests:
        assert_same(program(*feeds.values()), plain.run(None, feeds))
        assert_same(loaded.run(None, feeds), plain.run(None, feeds))


def test_an_error_names_the_node_at_fault(device):
    feeds = {"x": numbers(2, 6), "shape": i64([5, 5]), "end": i64([1])}
    with pytest.raises(
        gpurt.InputError, match=r"Reshape node 'fold': cannot reshape \[6, 2\] to \[5, 5\]"
    ):
        session(graph(SIZED), device).run(None, feeds)


def test_equal_chains_are_worked_out_once_for_each_shape():
    first, second = (fused(HEADS).nodes[0].attributes["chains"] for _ in range(2))
    assert views._tracer(first) is views._tracer(second)
    assert views._tracer(first)((2, 3, 12))[2] == (("cut", np.s_[:, :, 8:12, ...]),)


@pytest.mark.cuda
def test_explain_shows_a_chain_as_one_step_with_its_shapes():
    (step,) = [x for x in session(graph(HEADS), "cuda").explain(2, dims={"T": 5}).steps if x.nodes]
    assert (step.operator, len(step.nodes)) == ("View", 7)
    assert [y.shape for y in step.results] == [(2, 2, 5, 2), (4, 10), (2, 5, 4)]
