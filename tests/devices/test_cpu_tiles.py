"""The CPU's own product loops. They are called directly, so any processor will do."""

import numpy as np
import pytest

from gpurt.devices.cpu.support import tiled_matmul
from gpurt.devices.epilogue import GELU, RELU

from models import assert_same, f32, run_op


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def framed(x, frame=np.nan):
    """A view of `x` inside a larger array, and that array."""
    padded = np.pad(x, 3, constant_values=frame)
    return padded[(slice(3, -3),) * x.ndim], padded


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (5, 128, 63), (6, 129, 64), (7, 300, 65), (100, 256, 130), (803, 17, 200)],
)
def test_a_product_takes_in_no_neighbouring_element(rows, depth, columns, workers):
    a, b = framed(whole_numbers(rows, depth))[0][::-1], framed(whole_numbers(depth, columns))[0]
    bias = whole_numbers(columns)
    np.testing.assert_array_equal(tiled_matmul.multiply(a, b, workers), a @ b)
    np.testing.assert_array_equal(tiled_matmul.multiply(a, b, workers, bias), a @ b + bias)
    for activation, op_type in [(RELU, "Relu"), (GELU, "Gelu")]:
        want = run_op("cpu", op_type, a @ b + bias)
        assert_same(tiled_matmul.multiply(a, b, workers, bias, activation), want, atol=1e-6)


def test_relu_keeps_nan_and_infinity():
    a, b = f32([[np.nan], [np.inf], [-np.inf], [-2]]), np.ones((1, 70), np.float32)
    got = tiled_matmul.multiply(a, b, 1, b[0], RELU)
    np.testing.assert_array_equal(got, f32([[np.nan], [np.inf], [0], [0]]) * b)


def test_a_layer_keeps_nan_and_infinity_to_their_rows_and_columns():
    a, b = whole_numbers(2, 11, 500), whole_numbers(500, 300)
    a[0, 0, 499], a[1, 10, 0], b[200, 299] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(run_op("cpu", "MatMul", a, b), a @ b)
