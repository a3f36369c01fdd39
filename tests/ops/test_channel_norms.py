import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import assert_same, f16, f32, run_op


def statistics(rng, *shape):
    scale, bias, mean, deviation = normal(rng, 4, *shape)
    return scale, bias, mean, deviation**2 + 0.1


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 2)])
@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("constant", [(), (1, 2, 3, 4)])
def test_batch_norm(device, shape, opset, constant):
    rng = np.random.default_rng(0)
    inputs = normal(rng, *shape), *statistics(rng, 3)
    assert_like_onnxruntime(device, "BatchNormalization", *inputs, opset=opset, constant=constant)


def test_batch_norm_of_each_feature(device):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 4), *statistics(rng, 3, 4)
    assert_like_onnxruntime(device, "BatchNormalization", *inputs, opset=7, spatial=0)


@pytest.mark.slow
def test_old_batch_norm_trains_when_asked_for_statistics(device):
    inputs = f32([[1], [5]]), f32([3]), f32([1]), f32([1]), f32([2])
    got = run_op(
        device, "BatchNormalization", *inputs, opset=9, outputs=5, epsilon=0.0, momentum=0.5
    )
    assert_same(got, [f32([[-2], [4]]), f32([2]), f32([3]), f32([3]), f32([4])])


@pytest.mark.slow
def test_batch_norm_of_mixed_types(device):
    inputs = f16([1, 5]), f32([3]), f32([1]), np.array([3.0]), np.array([4.0])
    assert_same(run_op(device, "BatchNormalization", *inputs, epsilon=0.0), f16([-2, 4]))


def test_batch_norm_refuses_the_wrong_number_of_channels(device):
    rng = np.random.default_rng(0)
    with pytest.raises(gpurt.InputError, match=r"scale has shape \[1\], expected \[3\]"):
        run_op(device, "BatchNormalization", normal(rng, 2, 3), *statistics(rng, 1))


def test_lrn_of_even_size_looks_further_forwards(device):
    y = run_op(device, "LRN", f32([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_same(y, f32([[1 / 5, 2 / 13, 3 / 9]]), rtol=1e-6)
