"""Random operators and Dropout."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import gpurt

from models import (
    INF,
    assert_same,
    bools,
    f16,
    f32,
    graph,
    one_node,
    run_op,
    session,
    step_types,
    text,
)

COUNT = 20_000


def runs(device, count, op_type, *inputs, **attributes):
    model, feeds = one_node(op_type, inputs, **attributes)
    loaded = session(model, device)
    return [loaded.run(None, feeds)[0] for _ in range(count)]


def test_unseeded_runs_never_repeat(device):
    draws = [y for _ in range(2) for y in runs(device, 5, "RandomUniform", shape=[8])]
    assert len(np.unique(draws, axis=0)) == 10


def test_a_seed_fixes_the_sequence_on_every_device(device):
    draws = runs(device, 5, "RandomUniform", shape=[3, 7], seed=0.5)
    assert_same(draws, runs("cpu", 5, "RandomUniform", shape=[3, 7], seed=0.5))
    other = runs(device, 5, "RandomUniform", shape=[3, 7], seed=0.25)
    assert len(np.unique(draws + other, axis=0)) == 10


def test_twin_nodes_draw_separately(device):
    model = graph("""g (float[8] x) => (float[8] a, float[8] b) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x) }""")
    a, b = session(model, device).run(None, {"x": np.zeros(8, np.float32)})
    assert (a != b).any()


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ml_dtypes.bfloat16])
def test_uniform_stays_below_high(device, dtype):
    x = np.zeros(COUNT, dtype)
    y = run_op(device, "RandomUniformLike", x, opset=22, low=-1.0, high=3.0, seed=1.0)
    assert y.dtype == dtype
    assert y.min() >= -1 and y.max() < 3
    shares = np.histogram(y.astype(np.float64), 4, (-1, 3))[0] / COUNT
    np.testing.assert_allclose(shares, 0.25, atol=0.015)


def test_normal(device):
    y = run_op(device, "RandomNormal", shape=[COUNT], mean=5.0, scale=2.0, seed=1.0)
    assert y.dtype == np.float32
    quantiles = np.quantile(y, [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [1, 3, 5, 7, 9], atol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("x", [text("a"), text([[], []]), bools([[True, False]])])
def test_like_takes_only_the_shape(device, x):
    y = run_op(device, "RandomNormalLike", x, dtype=TensorProto.DOUBLE)
    assert (y.shape, y.dtype) == (x.shape, np.float64)


def test_bernoulli(device):
    p = np.tile(f32([0, 0.2, 1]), (COUNT, 1))
    y = run_op(device, "Bernoulli", p, dtype=TensorProto.BOOL, seed=1.0)
    assert y.dtype == bool
    np.testing.assert_allclose(y.mean(axis=0), [0, 0.2, 1], atol=0.01)


def test_multinomial(device):
    logits = f32([[-INF, 0, np.log(3), -INF, -INF], [1000, 1000, 0, 1000, 1000]])
    y = run_op(device, "Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert (y.shape, y.dtype) == ((2, COUNT), np.int32)
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0, 0], [0.25, 0.25, 0, 0.25, 0.25]], 0.05)


@pytest.mark.parametrize(("opset", "mask"), [(7, f16([1, 1])), (10, bools([1, 1]))])
def test_dropout_mask_type(device, opset, mask):
    x = f16([1, -2])
    assert_same(run_op(device, "Dropout", x, opset=opset, outputs=2, ratio=0.9), [x, mask])


def test_dropout_for_inference_costs_nothing(device):
    model = graph("""g (float[N] x, float ratio) => (float[N] y) <bool training = {0}> {
        a, mask = Dropout(x, ratio, training)  b = Dropout(a)  y = Neg(b) }""")
    assert len(step_types(session(model, device))) == 1


def test_dropout_for_training(device):
    x = np.full(COUNT, 3, np.float32)
    y, mask = run_op(device, "Dropout", x, f16(0.25), bools(True), outputs=2)
    assert_same(y, np.where(mask, f32(4), f32(0)), 1e-6)
    assert abs(mask.mean() - 0.75) < 0.03
    with pytest.raises(gpurt.InputError, match="ratio is 1"):
        run_op(device, "Dropout", x, f32(1), bools(True))
