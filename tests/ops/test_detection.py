import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, ints, normal, pick, seeds
from models import NAN, assert_same, f32, i64, run_op


def random_boxes(rng, *shape):
    """Corners in and around an image of 20 by 20."""
    starts = rng.uniform(-4, 20, (*shape, 2))
    return f32(np.concatenate([starts, starts + rng.uniform(0, 14, starts.shape)], axis=-1))


@seeds(16, quick=2)
def test_roi_align(device, seed):
    rng = np.random.default_rng(seed)
    attributes = {
        "mode": pick(rng, "avg", "max"),
        "output_height": pick(rng, 1, 3),
        "output_width": pick(rng, 2, 4),
        "sampling_ratio": pick(rng, 0, 1, 2),
        "spatial_scale": 0.5,
        "opset": pick(rng, 10, 16),
    }
    if attributes["opset"] > 10:
        attributes["coordinate_transformation_mode"] = pick(rng, "half_pixel", "output_half_pixel")
    inputs = normal(rng, 2, 3, 9, 11), random_boxes(rng, 6), i64(ints(rng, 0, 1, 6))
    assert_like_onnxruntime(device, "RoiAlign", *inputs, **attributes)


@seeds(8, quick=1)
def test_max_roi_pool(device, seed):
    rng = np.random.default_rng(seed)
    rois = f32(np.column_stack([ints(rng, 0, 1, 9), random_boxes(rng, 9).round()]))
    attributes = {"pooled_shape": ints(rng, 1, 7, 2), "spatial_scale": pick(rng, 0.5, 1.0)}
    assert_like_onnxruntime(device, "MaxRoiPool", normal(rng, 2, 3, 13, 11), rois, **attributes)


@pytest.mark.parametrize(
    ("roi", "image", "message"),
    [([0, 0, 1, 1], 1, "batch index"), ([0, 0, 1e30, 1], 0, "samples"), ([NAN] * 4, 0, "NaN")],
)
def test_roi_align_refuses(device, roi, image, message):
    with pytest.raises(gpurt.InputError, match=message):
        run_op(device, "RoiAlign", np.ones((1, 1, 4, 4), np.float32), f32([roi]), i64([image]))


def test_no_regions(device):
    x, rois = np.ones((1, 2, 4, 4), np.float32), np.ones((0, 4), np.float32)
    assert run_op(device, "RoiAlign", x, rois, i64([])).shape == (0, 2, 1, 1)


@seeds(12, quick=2)
def test_non_max_suppression(device, seed):
    rng = np.random.default_rng(seed)
    count, centred = pick(rng, 7, 300), pick(rng, 0, 1)
    boxes = random_boxes(rng, 2, count).round()  # some have no area, and some overlaps are tied
    scores = normal(rng, 2, 3, count).round(1)
    limits = i64([pick(rng, 3, 2**62)]), f32([pick(rng, 0, 0.25, 0.5)]), pick(rng, None, f32([0.2]))
    inputs = abs(boxes) if centred else boxes[..., pick(rng, [0, 1, 2, 3], [2, 1, 0, 3])], scores
    assert_like_onnxruntime(device, "NonMaxSuppression", *inputs, *limits, center_point_box=centred)


def test_suppression_selects_nothing_without_a_limit(device):
    y = run_op(device, "NonMaxSuppression", f32([[[0, 0, 1, 1]]]), f32([[[1]]]))
    assert_same(y, np.empty((0, 3), np.int64))


def test_refuses_a_result_whose_size_overflows(device):
    x, rois = np.ones((1, 4, 2, 2), np.float32), f32([[0, 0, 0, 1, 1]])
    with pytest.raises(gpurt.Error, match="too big"):
        run_op(device, "MaxRoiPool", x, rois, pooled_shape=[2**62, 1])
