"""The CPU's own product and attention loops. They are called directly, so any processor will do."""

import numpy as np
import pytest

from gpurt.devices.attention import Blank, ScoreMod, in_blocks, new_output
from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.cpu.support import tiled_attention, tiled_matmul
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


def random_attention(rng):
    samples, shared, group = rng.integers(1, 3, 3)
    queries, keys = rng.choice([1, 6, 13, 200]), rng.choice([1, 17, 64, 131])
    depth, width = rng.choice([1, 32, 70], 2)
    scores = np.array([samples, shared * group, queries, keys])

    def normal(*shape):
        x = framed(rng.standard_normal(shape, np.float32))[0]
        return np.asfortranarray(x) if rng.random() < 0.2 else x

    def mask():
        return normal(*np.where(rng.random(4) < 0.5, 1, scores))

    q, bias = normal(*scores[:3], depth), mask()
    q[rng.random(q.shape[:3]) < 0.05] = rng.choice([np.nan, -np.nan, np.inf])
    bias[bias < -1] = -np.inf
    score_mod = ScoreMod(
        scale=int(depth) ** -0.5,
        choice=mask() > 0 if rng.random() < 0.5 else None,
        keep_if=bool(rng.integers(2)),
        fill=rng.choice([-np.inf, -1e4, np.finfo(np.float32).min]).item(),
        bias=bias if rng.random() < 0.5 else None,
        offset=rng.choice([0, -5, 40]).item(),
        left=rng.choice([-1, -1, 0, 9, 2**62]).item(),
        right=rng.choice([-1, -1, 0, 9, 2**62]).item(),
        blank=Blank(rng.integers(3)),
    )
    return q, normal(samples, shared, keys, depth), normal(samples, shared, keys, width), score_mod


@pytest.mark.parametrize("seed", range(150))
@np.errstate(all="ignore")
def test_tiled_attention_agrees_with_numpys(seed):
    xp = CpuNamespace(2)
    q, k, v, score_mod = random_attention(np.random.default_rng(seed))
    want = new_output(xp, q, v)
    xp.parallel(*in_blocks(xp, q, k, v, score_mod, want, 1 << 16))
    out, around = framed(np.full(want.shape, 9, np.float32), frame=7)
    tiled_attention.attend(xp, q, k, v, score_mod, out)
    np.testing.assert_allclose(around, np.pad(want, 3, constant_values=7), atol=1e-5)
