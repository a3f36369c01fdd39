import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, ints, normal, pick, seeds
from models import INF, assert_same, f16, f32, i64, run_op, text, u8

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
SCALES = [0.3, 0.5, 0.6, 0.7, 0.75, 1.5, 1.7, 2.0, 3.0]


def random_resize(rng):
    """The inputs and attributes that decide the geometry of a resize of the last two axes."""
    x = normal(rng, 2, 2, *ints(rng, 4, 12, 2))
    attributes = {"coordinate_transformation_mode": pick(rng, *TRANSFORMS), "axes": [2, 3]}
    roi = scales = sizes = None
    if "tf_crop_and_resize" in attributes.values():
        roi = f32([*rng.uniform(-0.2, 0.4, 2), *rng.uniform(0.6, 1.2, 2)])
        attributes["extrapolation_value"] = 9.0
    if rng.random() < 0.5:
        scales = f32(rng.choice(SCALES, 2))
    else:
        sizes = i64(ints(rng, 3, 20, 2))
        attributes["keep_aspect_ratio_policy"] = pick(rng, "stretch", "not_larger", "not_smaller")
    return (x, roi, scales, sizes), {**attributes, "constant": [1, 2, 3]}


@seeds(30)
def test_nearest(device, seed):
    rng = np.random.default_rng(seed)
    inputs, attributes = random_resize(rng)
    rounding = pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    assert_like_onnxruntime(device, "Resize", *inputs, nearest_mode=rounding, **attributes)


@seeds(40)
def test_linear_and_cubic(device, seed):
    rng = np.random.default_rng(seed)
    inputs, attributes = random_resize(rng)
    attributes |= {"mode": pick(rng, "linear", "cubic"), "antialias": pick(rng, 0, 1)}
    if attributes["mode"] == "cubic":
        attributes |= {"cubic_coeff_a": pick(rng, -0.5, -0.75), "exclude_outside": pick(rng, 0, 1)}
    assert_like_onnxruntime(device, "Resize", *inputs, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(device, mode):
    x, up = normal(np.random.default_rng(0), 1, 2, 5, 7), [1, 1, 1.5, 2.0]
    assert_like_onnxruntime(device, "Upsample", x, opset=7, mode=mode, scales=f32(up).tolist())
    assert_like_onnxruntime(device, "Upsample", x, f32(up), opset=9, mode=mode, constant=[1])
    assert_like_onnxruntime(device, "Resize", x, f32([1, 1, 0.6, 2.5]), opset=10, mode=mode)
    assert_like_onnxruntime(
        device,
        "Resize",
        x,
        f32([]),
        f32([]),
        i64([1, 2, 3, 9]),
        opset=11,
        constant=[1, 2, 3],
        mode=mode,
    )


def test_tf_half_pixel_for_nn(device):
    inputs = normal(np.random.default_rng(0), 1, 1, 5, 7), f32([]), f32([]), i64([1, 1, 3, 9])
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert_like_onnxruntime(device, "Resize", *inputs, opset=11, constant=[1, 2, 3], **attributes)


def test_trilinear(device):
    x = normal(np.random.default_rng(0), 1, 2, 3, 4, 5)
    assert_like_onnxruntime(device, "Resize", x, None, f32([1, 1, 2, 0.5, 1.5]), mode="linear")


@pytest.mark.slow
def test_integers(device):
    assert_like_onnxruntime(
        device, "Resize", u8([[0, 3, 10, 11]]), None, f32([1, 2]), mode="linear"
    )
    flat = np.full((5, 7), 201, np.uint8)
    y = run_op(device, "Resize", flat, None, None, i64([13, 11]), mode="linear")
    assert_same(y, np.full((13, 11), 201, np.uint8))
    edge = run_op(device, "Resize", u8([0, 0, 255, 255]), None, f32([2]), mode="cubic")
    assert (np.diff(i64(edge)) >= 0).all()  # the overshoot saturates, and does not wrap


def test_strings_and_float16(device):
    assert_same(run_op(device, "Resize", text(["a", "b"]), None, f32([2])), text(list("aabb")))
    y = run_op(device, "Resize", f16([0, 4]), None, f32([2]), mode="linear")
    assert_same(y, f16([0, 1, 3, 4]))


def test_an_infinity_spreads_only_where_it_has_weight(device):
    attributes = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    y = run_op(device, "Resize", f32([1, INF]), None, None, i64([3]), **attributes)
    assert_same(y, f32([1, INF, INF]))


@pytest.mark.parametrize(
    ("scales", "sizes", "attributes", "message"),
    [
        (None, None, {}, "scales|sizes"),
        (f32([1, 2]), i64([2, 2]), {}, "not both"),
        (f32([2]), None, {}, r"expected \[2\]"),
        (f32([1, -1]), None, {}, "expected positive"),
        (None, i64([1, -1]), {}, "no negative length"),
        (None, i64([1, 2**63 - 1]), {}, "would have shape"),
        (f32([1, 2]), None, {"axes": [1, -1]}, "distinct axes"),
        (f32([1, 2]), None, {"mode": "area"}, "mode is 'area'"),
    ],
)
def test_resize_refuses(device, scales, sizes, attributes, message):
    with pytest.raises(gpurt.Error, match=message):
        run_op(device, "Resize", np.ones((2, 2), np.float32), None, scales, sizes, **attributes)
