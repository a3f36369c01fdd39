"""The CPU's tiles, on operands of every layout and through a replay. Any processor will do."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from tapes import channels_last, is_channels_last, replayed

from gpurt.devices.cpu import CpuNamespace, convolution, gemm, integer_layers
from gpurt.devices.epilogue import GELU, LINEAR, RELU, Activation, Epilogue
from gpurt.windows import slide

from integer_layers import expected, random_codes, random_layer
from models import assert_same, f32, run_op


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    monkeypatch.setattr(gemm, "_PER_THREAD", 1)


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def framed(x, frame=np.nan):
    """A view of `x` inside a larger array."""
    return np.pad(x, 3, constant_values=frame)[(slice(3, -3),) * x.ndim]


def in_tiles(a, b, bias=None, activation=LINEAR, threads=1):
    epilogue = Epilogue(bias, None, activation)
    return replayed(lambda a: gemm._in_tiles(CpuNamespace(threads), a, b, epilogue), a)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        *[(1, 1, 1), (1, 300, 96), (3, 40, 47), (5, 128, 63), (6, 129, 64), (7, 300, 65)],
        *[(100, 256, 130), (803, 17, 200), (400, 260, 20)],
    ],
)
def test_a_product_takes_in_no_neighbouring_element(rows, depth, columns, by_columns, threads):
    a, b = framed(whole_numbers(rows, depth))[::-1], whole_numbers(depth, columns)
    bias = whole_numbers(columns)
    b = framed(np.ascontiguousarray(b.T)).T if by_columns else framed(b)
    np.testing.assert_array_equal(in_tiles(a, b, threads=threads), a @ b)
    np.testing.assert_array_equal(in_tiles(a, b, bias, threads=threads), a @ b + bias)
    for activation, op_type in [(RELU, "Relu"), (GELU, "Gelu")]:
        want = run_op("cpu", op_type, a @ b + bias)
        assert_same(in_tiles(a, b, bias, activation, threads), want, atol=1e-6)


def test_a_layer_keeps_nan_and_infinity_to_their_rows_and_columns():
    a, b = whole_numbers(2, 11, 500), whole_numbers(500, 300)
    a[0, 0, 499], a[1, 10, 0], b[200, 299] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(run_op("cpu", "MatMul", a, b), a @ b)


def test_relu_keeps_nan_and_infinity():
    a, b = f32([[np.nan], [np.inf], [-np.inf], [-2]]), np.ones((1, 70), np.float32)
    got = in_tiles(a, b, b[0], RELU)
    np.testing.assert_array_equal(got, f32([[np.nan], [np.inf], [0], [0]]) * b)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 4), (4, 5)), ((4,), (2, 4, 5)), ((9, 7, 60), (60, 70)), ((3, 50, 60), (3, 60, 70))],
    ids=str,
)
def test_every_product_can_be_replayed(left, right, dtype):
    a, b = (whole_numbers(*shape[::-1]).astype(dtype).T for shape in (left, right))
    got = replayed(lambda a, b: gemm.matmul(CpuNamespace(2), a, b), a, b)
    assert_same(got, a @ b, rtol=0, atol=0)


def test_unaligned_operands():
    def unaligned(x):
        records = np.zeros(x.shape, [("gap", "u1"), ("value", "f4")])
        records["value"] = x
        return records["value"]

    a, b, bias = whole_numbers(40, 70), whole_numbers(70, 90), whole_numbers(90)
    for left, right in (unaligned(a), b), (a, unaligned(b)):
        got = gemm.layer(CpuNamespace(), left, right, unaligned(bias), LINEAR)
        np.testing.assert_array_equal(got, a @ b + bias)


def random_window(rng):
    rank = rng.choice([1, 2, 2, 3])
    image = rng.integers(5, (40, 12, 7)[rank - 1], rank).tolist()
    kernel, strides, dilations = (rng.integers(1, n, rank).tolist() for n in (4, 4, 3))
    pads = (rng.integers(0, 3, 2 * rank) * rng.integers(2)).tolist()
    if rng.random() < 0.2:
        return slide(image, [1] * rank)
    return slide(image, kernel, strides=strides, dilations=dilations, pads=pads)


def any_layout(rng, x, frame):
    ways = [x, channels_last(x), framed(x, frame), np.flip(channels_last(np.flip(x)))]
    return ways[rng.integers(len(ways))]


def convolved(x, w, window):
    """In whole numbers, for `w` [groups, filters, channels, taps]."""
    layer = random_layer(np.random.default_rng(0), w.shape, "int8", "int32", symmetric=True)
    layer.weights[...], layer.integer_bias[...] = w, 0
    return expected(layer, x, 1, 0, window)


@pytest.mark.parametrize("seed", range(60))
def test_float_convolutions(seed, monkeypatch):
    monkeypatch.setattr(convolution, "WORKSPACE_BYTES", 20_000)
    rng, dtype = np.random.default_rng(seed), np.float32 if seed % 3 else np.float64
    groups, filters = rng.choice([1, 1, 3]), rng.choice([1, 8, 20, 40, 70])
    window, channels = random_window(rng), rng.choice([2, 3, 17, 128])
    x = whole_numbers(rng.integers(1, 3), groups * channels, *window.image).astype(dtype)
    w = whole_numbers(groups, filters, channels, window.taps).astype(dtype)
    want, bias = convolved(x, w, window), whole_numbers(groups * filters).astype(dtype)
    residual = any_layout(rng, whole_numbers(*want.shape).astype(dtype), np.nan)
    want = want + residual + bias.reshape(-1, *[1] * len(window.image))

    def run(x, residual):
        epilogue, bank = (
            Epilogue(bias, residual, Activation(0.5, -9, 30)),
            w.reshape(*w.shape[:2], -1),
        )
        return convolution.dense(CpuNamespace(1 + seed % 2), x, bank, window, epilogue)

    got = replayed(run, any_layout(rng, x, np.nan), residual)
    np.testing.assert_array_equal(got, np.where(want < 0, want / 2, want).clip(-9, 30))
    assert got.dtype == dtype
    assert is_channels_last(got)


def test_vast_padding_takes_no_memory():
    x, w, far = whole_numbers(1, 2, 3, 3), whole_numbers(5, 2, 1, 1), 1 << 24
    got = run_op("cpu", "Conv", x, w, pads=[far] * 4, strides=[far] * 2)
    want = np.zeros((1, 5, 3, 3), np.float32)
    want[0, :, 1, 1] = w[:, :, 0, 0] @ x[0, :, 0, 0]
    np.testing.assert_array_equal(got, want)


def check_integers(layer, x, window, threads=1):
    run = integer_layers.prepare(CpuNamespace(threads), layer)
    parameters = np.array(0.07, np.float32), np.array(11, x.dtype)
    got = replayed(lambda *arrays: run(*arrays, window), x, *parameters)
    exactly = {"rtol": 0, "atol": 0} if layer.dtype.kind != "f" else {"rtol": 1e-6, "atol": 1e-6}
    assert_same(got, expected(layer, x, 0.07, 11, window), **exactly)


@pytest.mark.parametrize("seed", range(80))
def test_integer_layers(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng) if seed % 4 else None
    groups, filters = rng.choice([1, 1, 3]) if window else 1, rng.choice([1, 8, 20, 40, 70, 130])
    channels, (given, weights) = rng.choice([2, 3, 8, 17, 512]), rng.choice(["int8", "uint8"], 2)
    shape = groups, filters, channels, window.taps if window else 1
    result = rng.choice(["int32", "float32", "int8", "uint8"])
    layer = random_layer(rng, shape, weights, result, symmetric=rng.random() < 0.5, activation=RELU)
    shape = (2, groups * channels, *window.image) if window else (3, rng.choice([1, 150]), channels)
    check_integers(
        layer, any_layout(rng, random_codes(rng, shape, given), 99), window, 1 + seed % 3
    )


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_bytes_neither_saturate_nor_fail_to_wrap(weight):
    layer = random_layer(np.random.default_rng(0), (1, 3, 80_000, 1), "int8", "int32")
    layer.weights[...] = weight
    check_integers(layer, np.full((2, 80_000), 255, np.uint8), None)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86's features")
@pytest.mark.parametrize("features", ["", "+avx2,+fma", "+avx512bw,+avx512vl,+avx512dq"])
def test_other_processors(features):
    from gpurt.devices.cpu.support.emit.machine import FEATURES

    if not FEATURES.issuperset(flag[1:] for flag in features.split(",") if flag):
        pytest.skip("this processor lacks them")
    some = "not other_processors and (1 or 2 or largest) and not replayed"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", some]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
