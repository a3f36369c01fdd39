import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal, pick, random_window, seeds
from models import INF, NAN, assert_same, f16, f32, i8, i64, one_node, run_op, session


def random_pool(rng, dilations_since):
    opset = pick(rng, 10, 12, 19, 22)
    image, attributes = random_window(rng, pick(rng, 1, 2, 2, 3), dilate=opset >= dilations_since)
    return normal(rng, 2, 3, *image), {**attributes, "opset": opset}


@seeds(24)
def test_max_pool(device, seed):
    rng = np.random.default_rng(seed)
    x, attributes = random_pool(rng, dilations_since=10)
    if attributes["opset"] >= 12 and rng.random() < 0.4:
        x = i8(2 * x)  # many ties
    attributes |= {"ceil_mode": pick(rng, 0, 1), "storage_order": pick(rng, 0, 1)}
    assert_like_onnxruntime(device, "MaxPool", x, outputs=pick(rng, 1, 2), **attributes)


@seeds(24)
def test_average_pool(device, seed):
    rng = np.random.default_rng(seed)
    x, attributes = random_pool(rng, dilations_since=19)
    attributes |= {"ceil_mode": pick(rng, 0, 1), "count_include_pad": pick(rng, 0, 1)}
    assert_like_onnxruntime(device, "AveragePool", x, **attributes)


@seeds(10, quick=1)
def test_lp_pool(device, seed):
    rng = np.random.default_rng(seed)
    x, attributes = random_pool(rng, dilations_since=18)
    if attributes["opset"] >= 18:
        attributes["ceil_mode"] = pick(rng, 0, 1)
    assert_like_onnxruntime(device, "LpPool", x, p=pick(rng, 1, 2, 3), **attributes)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 4, 2, 3)])
def test_global_pools(device, op_type, shape):
    assert_like_onnxruntime(device, op_type, normal(np.random.default_rng(0), *shape))


def test_max_pool_of_nan_and_infinity(device):
    x = f32([[[1, NAN, -INF, -INF, NAN, 5]]])
    got = run_op(device, "MaxPool", x, kernel_shape=[2], strides=[2], outputs=2)
    assert_same(got, [f32([[[NAN, -INF, NAN]]]), i64([[[1, 2, 4]]])])


def test_window_of_only_padding(device):
    attributes = {"kernel_shape": [2], "dilations": [2], "pads": [1, 1]}
    got = run_op(device, "MaxPool", f32([[[7]]]), outputs=2, **attributes)
    assert_same(got, [f32([[[-INF]]]), i64([[[-1]]])])


def test_float16_averages_do_not_overflow(device):
    x = np.full((1, 1, 4, 4), 60000, np.float16)
    assert_same(run_op(device, "AveragePool", x, kernel_shape=[4, 4]), f16([[[[60000]]]]))
    assert_same(run_op(device, "GlobalAveragePool", x), f16([[[[60000]]]]))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
def test_pooling_an_empty_batch(device, op_type):
    y = run_op(device, op_type, np.ones((0, 2, 4, 4), np.float32), kernel_shape=[2, 2])
    assert y.shape == (0, 2, 3, 3)


@pytest.mark.cuda
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling_is_one_kernel(measure, op_type):
    model, feeds = one_node(op_type, [np.ones((2, 3, 9, 9), np.float32)], kernel_shape=[3, 3])
    loaded = session(model, "cuda")
    with measure() as used:
        loaded.run(None, feeds)
    assert len(used.kernels) == 1


def test_max_unpool_keeps_the_last_of_repeated_indices(device):
    y = run_op(device, "MaxUnpool", f32([[[1, 2, 3]]]), i64([[[1, 1, 3]]]), kernel_shape=[2])
    assert_same(y, f32([[[0, 2, 0, 3]]]))


@pytest.mark.parametrize("index", [-1, 4])
def test_max_unpool_refuses_an_index_outside(device, index):
    with pytest.raises(gpurt.InputError, match=r"outside \[0, 4\)"):
        run_op(device, "MaxUnpool", f32([[[1, 2, 3]]]), i64([[[0, index, 3]]]), kernel_shape=[2])
