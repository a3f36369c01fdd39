import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import assert_same, f16, f32, i8, run_op, u8

CONTRIB = {"domain": "com.microsoft", "opset": 17}
EXACTLY = {"tolerance": 0, **CONTRIB}
AXES = [({}, ()), ({}, (3,)), ({"axis": 0}, (2,)), ({"axis": -1}, (5,)), ({"axis": 2}, (1,))]


def codes(dtype, *shape, bits=32, seed=0):
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(2 ** (bits - 1))), min(limits.max, 2 ** (bits - 1))
    return np.array(np.random.default_rng([seed, *shape]).integers(low, high + 1, shape), dtype)


def scales(*shape):
    return f32(np.random.default_rng(shape).uniform(0.01, 0.03, shape))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(("given", "shape"), AXES, ids=str)
def test_quantize_and_dequantize(device, dtype, given, shape):
    parameters = scales(*shape), codes(dtype, *shape)
    x = normal(np.random.default_rng(0), 2, 3, 5) * np.iinfo(dtype).max / 50
    assert_like_onnxruntime(device, "QuantizeLinear", x, *parameters, **given, **EXACTLY)
    y = codes(dtype, 2, 3, 5)
    assert_like_onnxruntime(device, "DequantizeLinear", y, *parameters, **given, **EXACTLY)


def test_without_a_zero_point(device):
    x = f32([-1, 0.125, 0.375, 0.625, 90])
    assert_like_onnxruntime(device, "QuantizeLinear", x, f32(0.25), **EXACTLY)
    for dtype in np.int16, np.int32:
        assert_like_onnxruntime(device, "DequantizeLinear", codes(dtype, 9), f32(0.3), **EXACTLY)


def test_float16_is_divided_in_float32(device):
    got = run_op(device, "QuantizeLinear", f16([1000]), f16(0.375), np.array(0, "u2"), **CONTRIB)
    assert_same(got, np.uint16([2667]))
    assert_same(run_op(device, "DequantizeLinear", got, f16(0.375), **CONTRIB), f16([1000]))


def where_inputs(dtype, shapes):
    x, y = (codes(dtype, *shape, seed=i) for i, shape in enumerate(shapes[1:]))
    zeros = [np.array(n, dtype) for n in (100, 7, 90)]
    condition = codes(np.int8, *shapes[0]) > 0
    return condition, x, f32(0.11), zeros[0], y, f32([0.031]), zeros[1], f32(0.07), zeros[2]


@pytest.mark.parametrize("shapes", [[(4, 64)] * 3, [(4, 1), (64,), (2, 1, 1)]], ids=str)
@pytest.mark.parametrize("constant", [(), (2, 3, 5, 6, 7, 8)], ids=len)
def test_where(device, shapes, constant):
    inputs = where_inputs(np.uint8, shapes)
    assert_like_onnxruntime(device, "QLinearWhere", *inputs, constant=constant, **EXACTLY)


def test_where_in_int8(device):
    """onnxruntime reads before the start of its table for a negative code, so it is no guide."""
    inputs = where_inputs(np.int8, [(4, 64)] * 3)
    condition, x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = inputs
    real = np.where(condition, (f32(x) - x_zero) * x_scale, (f32(y) - y_zero) * y_scale)
    want = i8(np.clip(np.rint(real / scale) + zero, -128, 127))
    assert_same(run_op(device, "QLinearWhere", *inputs, **CONTRIB), want)


def weights(dtype, columns, optional):
    """Codes of seven bits, since onnxruntime's sums saturate on a processor without VNNI."""
    rest = codes(dtype, *columns, bits=4), normal(np.random.default_rng(1), 5)
    given = [x if wanted else None for x, wanted in zip(rest, optional, strict=True)]
    return codes(dtype, 8, 5, bits=7), scales(*columns), *given


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [(), (5,)], ids=len)
@pytest.mark.parametrize("optional", [(0, 0), (1, 0), (0, 1), (1, 1)], ids=str)
def test_products(device, dtype, columns, optional):
    b, scale, zero, bias = weights(dtype, columns, optional)
    x, options = normal(np.random.default_rng(0), 2, 3, 8), {"constant": [1, 3], **CONTRIB}
    assert_like_onnxruntime(device, "DynamicQuantizeMatMul", x, b, scale, zero, bias, **options)
    a, a_zero = codes(dtype, 2, 3, 8), np.array(9, dtype) if optional[0] else None
    inputs = a, b, f32([0.02]), scale, a_zero, zero, bias
    assert_like_onnxruntime(device, "MatMulIntegerToFloat", *inputs, **options)


@pytest.mark.parametrize(
    ("a_scale", "b_scale"), [((5,), ()), ((3, 1), (5,)), ((), (2, 1, 5))], ids=str
)
def test_scales_may_be_swapped_or_by_row_or_by_matrix(device, a_scale, b_scale):
    a, b = codes(np.uint8, 2, 3, 8), codes(np.int8, 2, 8, 5, bits=7)
    inputs = a, b, scales(*a_scale), scales(*b_scale)
    assert_like_onnxruntime(device, "MatMulIntegerToFloat", *inputs, **CONTRIB)


def test_a_product_in_float16_is_scaled_before_it_is_rounded(device):
    a, scale = u8(np.full((1, 8), 128)), f16(2**-13)
    got = run_op(device, "MatMulIntegerToFloat", a, a.T, scale, scale, **CONTRIB)
    assert_same(got, f16([[2**-9]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "words"),
    [
        ("DequantizeLinear", [u8([1]), f32(1), i8(0)], "x is uint8, x_zero_point is int8"),
        ("QuantizeLinear", [f32([1]), f32([[1]])], "y_scale has rank 2"),
        ("DynamicQuantizeMatMul", [f32([1]), f32([1]), f32(1)], "B is .*, expected a tensor of"),
        ("QLinearWhere", where_inputs(np.uint8, [(2,)] * 3)[:8], "z_zero_point is required"),
    ],
)
def test_refusals(op_type, inputs, words):
    with pytest.raises(gpurt.ModelError, match=words):
        run_op("cpu", op_type, *inputs, **CONTRIB)
