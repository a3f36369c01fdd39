"""A whole encoder: its answers, and the work that a GPU does for it."""

import numpy as np
import pytest

from benchmarks.transformer_model import Sizes, build, feeds

from models import assert_same, run_onnxruntime, session, step_types

SMALL = Sizes(hidden=48, heads=12, intermediate=96, vocabulary=100, positions=64)


@pytest.mark.parametrize("optimize", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_encoder_agrees_with_onnxruntime(device, optimize):
    model = build(SMALL)
    loaded = session(model, device, optimize=optimize)
    for seed, shape in enumerate([(1, 1), (3, 19), (3, 19), (3, 19)]):
        given = feeds(*shape, SMALL, seed)
        assert_same(loaded.run(None, given), run_onnxruntime(model, given), atol=2e-5)


@pytest.mark.slow
def test_float16_encoder_stays_near_float32(device):
    given = feeds(2, 9, SMALL)
    (want,) = run_onnxruntime(build(SMALL), given)
    (got,) = session(build(SMALL, np.float16), device).run(None, given)
    assert_same(got, want.astype(np.float16), atol=2e-2)


def test_each_layer_is_four_products_with_one_step_after_each():
    steps = step_types(session(build(SMALL), "cpu"))
    counts = [steps.count(name) for name in ("MatMul", "Layer", "FusedAttention", "Normalize")]
    assert counts == [2 * SMALL.layers, 2 * SMALL.layers, SMALL.layers, 2 * SMALL.layers + 1]
    assert not {"Softmax", "ReduceMean", "Erf", "Gelu"} & set(steps)


@pytest.mark.cuda
def test_a_run_with_new_shapes_waits_once(measure):
    loaded = session(build(SMALL), "cuda")
    loaded.run(None, feeds(2, 9, SMALL))
    for shape in [(2, 7), (3, 5)]:
        with measure() as used:
            loaded.run(None, feeds(*shape, SMALL))
        assert (used.syncs, used.d2h_copies) == (1, 1)


@pytest.mark.cuda
def test_one_sentence_is_one_graph_of_few_kernels(measure):
    loaded = session(build(SMALL), "cuda")
    for seed in range(2):
        loaded.run(None, feeds(1, 16, SMALL, seed))
    with measure() as used:
        loaded.run(None, feeds(1, 16, SMALL, 2))
    assert (used.graph_launches, used.launches, used.syncs, used.mallocs) == (1, 0, 1, 0)
    assert 0 < len(used.kernels) <= 64
