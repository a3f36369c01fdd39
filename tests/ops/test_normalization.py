import numpy as np
import pytest

import gpurt

from models import INF, NAN, assert_same, f32, run_op


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def standardized(x, axes):
    x = x.astype(np.float64)
    return ((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)).astype(
        "f"
    )


def log_softmax(x, axes):
    x = x.astype(np.float64)
    return (x - np.log(np.exp(x).sum(axes, keepdims=True))).astype("f")


@pytest.mark.parametrize("length", [1, 3, 33, 257, 1000, 9001])
def test_rows_of_any_length(device, length):
    x, scale = normal(5, length), normal(length)
    got = run_op(device, "LayerNormalization", x, scale, scale)
    assert_same(got, standardized(x, 1) * scale + scale, atol=1e-5)
    for axis, data in ((1, x), (0, x.T)):
        want = log_softmax(data, axis)
        assert_same(run_op(device, "LogSoftmax", data, axis=axis), want, atol=1e-5)
        assert_same(run_op(device, "Softmax", data, axis=axis), np.exp(want), rtol=1e-5)


def test_softmax_flattens_before_opset_13(device):
    x = normal(2, 3, 4)
    assert_same(run_op(device, "LogSoftmax", x, opset=11), log_softmax(x, (1, 2)), atol=1e-6)
    want = np.exp(log_softmax(x, None))
    assert_same(run_op(device, "Softmax", x, opset=7, axis=0), want, atol=1e-6)


def test_softmax_of_extreme_values(device):
    x = f32([[3e38, -3e38], [-INF, 0], [-INF, -INF], [INF, 0], [NAN, 0], [0, NAN]])
    assert_same(run_op(device, "Softmax", x), f32([[1, 0], [0, 1], *[[NAN, NAN]] * 4]))
    want = f32([[0, -INF], [-INF, 0], *[[NAN, NAN]] * 4])
    assert_same(run_op(device, "LogSoftmax", x), want, atol=1e-9)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_inputs(device, shape):
    x = np.zeros(shape, "f")
    assert_same(run_op(device, "Softmax", x), x)
    assert_same(run_op(device, "LayerNormalization", x, np.ones(shape[1], "f")), x)


def test_a_large_mean_does_not_swamp_the_variance(device):
    x = normal(2, 64) + 4096
    got = run_op(device, "LayerNormalization", x, np.ones(64, "f"))
    assert_same(got, standardized(x, 1), atol=2e-3)


@pytest.mark.slow
def test_float16_is_summed_in_float32(device):
    x = (normal(2, 300) * 1000).astype(np.float16)
    y, mean, _ = run_op(device, "LayerNormalization", x, np.ones(300, np.float16), outputs=3)
    assert_same(y, standardized(x, 1).astype(np.float16), atol=2e-3)
    assert_same(mean, x.astype("f").mean(1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 1, 4)])
def test_layer_norm_broadcasts_its_scale(device, shape):
    x, scale = normal(2, 3, 4), normal(*shape)
    got = run_op(device, "LayerNormalization", x, scale, axis=1)
    assert_same(got, standardized(x, (1, 2)) * scale, atol=1e-5)


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
@pytest.mark.parametrize("shape", [(3, 6), (3, 6, 5)])
def test_group_norm_scales_groups_at_first_and_channels_later(device, opset, count, shape):
    x, scale = normal(*shape), normal(count)
    got = run_op(device, "GroupNormalization", x, scale, -scale, num_groups=2, opset=opset)
    want = (standardized(x.reshape(3, 2, -1), 2).reshape(3, count, -1) - 1) * scale[:, None]
    assert_same(got, want.reshape(shape), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("LayerNormalization", {}, "does not fit"),
        ("InstanceNormalization", {}, r"expected \[4\]"),
        ("GroupNormalization", {"num_groups": 3}, "do not divide"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(device, op_type, attributes, message):
    with pytest.raises(gpurt.InputError, match=message):
        run_op(device, op_type, normal(2, 4, 5), normal(3), normal(3), **attributes)
