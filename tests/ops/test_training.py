"""Losses and optimisers."""

import numpy as np
import pytest

import gpurt

from models import INF, assert_same, f16, f32, f64, graph, i32, i64, run_op, session

LOSSES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]
TRAINING = "ai.onnx.preview.training"


def test_ignored_samples_add_nothing_even_if_infinite(device):
    scores, targets = f32([[-INF, -INF], [-1, -3], [-2, -4]]), i32([-100, 1, 0])
    got = run_op(device, LOSSES[0], scores, targets, f32([1, 3]), ignore_index=-100)
    assert_same(got, f32((3 * 3 + 2) / 4))


@pytest.mark.slow
def test_half_precision_is_summed_wide(device):
    scores, targets = np.full((5000, 1), -20, np.float16), np.zeros(5000, np.int64)
    assert_same(run_op(device, LOSSES[0], scores, targets), f16(20))


def test_cross_entropy_of_extreme_scores(device):
    scores = f32([[1000, 1000, -INF], [0, 200, 0], [30, 0, -INF]])
    got = run_op(device, LOSSES[1], scores, i64([0, 0, 0]), reduction="none")
    assert_same(got, f32([np.log(2), 200, np.exp(-30)]), 1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([i64([0, 3])], "outside the 3 classes"),
        ([i64([-1, 0])], "outside the 3 classes"),
        ([i64([0])], r"\[2, 3\] and \[1\]"),
        ([i64([0, 0]), f32([1, 1])], r"expected \[3\]"),
    ],
)
def test_bad_targets_and_weights(device, loss, inputs, message):
    with pytest.raises(gpurt.InputError, match=message):
        run_op(device, loss, np.zeros((2, 3), np.float32), *inputs)


@pytest.mark.slow
def test_adam_corrects_its_bias(device):
    # After one step from rest, the corrected update is the rate, whatever the gradient's size.
    state = f32([1, 1]), f32([5, -0.01]), f32([0, 0]), f32([0, 0])
    options = {"domain": TRAINING, "outputs": 3, "epsilon": 0.0}
    x, _, _ = run_op(device, "Adam", f64(0.125), i64(1), *state, **options)
    assert_same(x, f32([0.875, 1.125]), 1e-6)


def test_an_optimisers_state_takes_no_shape_from_another_state():
    inputs = "float r, int64 t, float[1] x, float[1] d, float[1] v, float[3] h"
    nodes = f"x2, v2, h2 = {TRAINING}.Adam(r, t, x, d, v, h) a = Shape(v2) b = Shape(x2)"
    model = graph(f"g ({inputs}) => (int64[1] a, int64[1] b) {{ {nodes} }}")
    model.opset_import.add(domain=TRAINING, version=1)
    feeds = {"r": f32(1), "t": i64(1), "h": f32([1, 1, 1])} | dict.fromkeys("xdv", f32([1]))
    assert [y.item() for y in session(model, "cpu").run(None, feeds)] == [1, 3]
