import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import assert_same, i64, run_op

IMAGES = normal(np.random.default_rng(0), 2, 3, 7, 6)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {}),
        ("Affine", {"alpha": 2.5, "beta": -0.75}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [0, 0, 0, 0]}),
        ("Crop", {"border": [2, 1, 0, 1], "scale": [6, 3]}),
        ("ImageScaler", {"bias": [1.0, -2.0, 0.5]}),
        ("ImageScaler", {"scale": 0.125, "bias": [1.0, -2.0, 0.5]}),
        ("MeanVarianceNormalization", {}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
        ("MeanVarianceNormalization", {"across_channels": 1, "normalize_variance": 0}),
        ("ParametricSoftplus", {"alpha": 0.4, "beta": 3.0}),
        ("Scale", {"scale": -1.5}),
        ("ScaledTanh", {"alpha": 0.4, "beta": 3.0}),
        ("ThresholdedRelu", {}),
        ("ThresholdedRelu", {"alpha": 0.2}),
    ],
    ids=str,
)
def test_matches_onnxruntime(device, op_type, attributes):
    assert_like_onnxruntime(device, op_type, IMAGES, opset=7, **attributes)


@pytest.mark.parametrize("axes", [[], [i64([3, -2])]], ids=len)
def test_dynamic_slice(device, axes):
    bounds = i64([1, -2]), i64([99, -1]), *axes
    assert_like_onnxruntime(device, "DynamicSlice", IMAGES, *bounds, opset=9)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("given", [{}, {"bias": [1.0, -2.0, 0.5]}], ids=len)
def test_image_scaler_in_each_type_with_any_number_of_channels(device, dtype, given):
    x = np.rint(IMAGES * 8).astype(dtype)
    want = x / 4 + np.array(given.get("bias", [0]), dtype).reshape(-1, 1, 1)
    got = run_op(device, "ImageScaler", x, opset=7, scale=0.25, **given)
    assert_same(got + 0, want)


@pytest.mark.parametrize(
    ("op_type", "attributes", "error", "words"),
    [
        ("Crop", {}, gpurt.ModelError, "'border' is required"),
        ("Crop", {"border": [1, 1]}, gpurt.ModelError, "expected four lengths"),
        ("Crop", {"border": [0, -1, 0, 0]}, gpurt.ModelError, "expected four lengths"),
        ("Crop", {"border": [4, 0, 3, 0]}, gpurt.InputError, "too small"),
        ("Crop", {"border": [0, 1, 0, 0], "scale": [7, 1]}, gpurt.InputError, "too small"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, gpurt.InputError, "ImageScaler"),
    ],
)
def test_refusals(op_type, attributes, error, words):
    with pytest.raises(error, match=words):
        run_op("cpu", op_type, IMAGES, opset=7, **attributes)
