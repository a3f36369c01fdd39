"""The CPU's depthwise convolution and pooling, replayed from the tape, against plain numpy."""

import numpy as np
import pytest
from tapes import channels_last, is_channels_last, replayed

from gpurt.devices.cpu import CpuNamespace, pooling
from gpurt.devices.cpu.support import depthwise
from gpurt.devices.epilogue import GELU, LINEAR, Activation, Epilogue
from gpurt.windows import slide

from integer_layers import expected, random_codes, random_layer
from models import assert_same

XP = CpuNamespace(3)


def random_window(rng):
    """And the shape of an input."""
    rank = rng.choice([1, 2, 2, 3])
    kernel, strides, dilations = (
        rng.choice(n, rank).tolist() for n in ([1, 2, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    image = [*rng.integers(5, 8, rank - 1).tolist(), rng.choice([5, 6, 19, 530]).item()]
    window = slide(
        image,
        kernel,
        strides=strides,
        dilations=dilations,
        pads=rng.integers(0, 4, 2 * rank).tolist(),
    )
    return window, (rng.choice([1, 2]).item(), rng.choice([2, 3, 4, 8, 21, 48, 70]).item(), *image)


def unfolded(x, window, padding):
    """[N, C, tap, ...]"""
    margins = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
    padded, axes = np.pad(x, margins, constant_values=padding), (window.dilations, window.strides)
    taps = []
    for tap in np.ndindex(window.kernel):
        spans = zip(tap, *axes, window.output, strict=True)
        taps.append(
            padded[..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in spans)]
        )
    return np.stack(taps, 2)


def laid_out(rng, x):
    return channels_last(x) if rng.random() < 0.6 else x


@pytest.mark.parametrize("seed", range(40))
def test_depthwise_floats(seed):
    rng = np.random.default_rng(seed)
    (window, shape), dtype = random_window(rng), np.float32 if seed % 8 else np.float64
    x, w = (
        rng.integers(-9, 9, n).astype(dtype)
        for n in (shape, (shape[1], 1 + seed % 3 // 2, window.taps))
    )
    sums = np.einsum("nct...,cft->ncf...", unfolded(x, window, 0), w).reshape(
        len(x), -1, *window.output
    )
    bias, residual = (rng.integers(-9, 9, n).astype(dtype) for n in (sums.shape[1], sums.shape))
    epilogue, want = Epilogue(), sums
    if seed % 2:
        epilogue = Epilogue(bias, laid_out(rng, residual), Activation(0.5, -20, 30))
        want = sums + bias.reshape(-1, *[1] * len(window.image)) + residual
        want = np.where(want < 0, want / 2, want).clip(-20, 30)
    got = replayed(lambda x, w: depthwise.convolve(XP, x, w, window, epilogue), laid_out(rng, x), w)
    np.testing.assert_array_equal(got, want, strict=True)
    assert is_channels_last(got)


@pytest.mark.parametrize("seed", range(40))
def test_depthwise_integers(seed):
    rng = np.random.default_rng(seed)
    (window, shape), (source, weights) = random_window(rng), rng.choice(["int8", "uint8"], 2)
    result, activation = (
        ["int8", "uint8", "int32", "float32"][seed % 4],
        [LINEAR, GELU, Activation(0.1, -1, 2)][seed % 3],
    )
    layer = random_layer(
        rng,
        (shape[1], rng.choice([1, 1, 2]), 1, window.taps),
        weights,
        result,
        activation=activation,
    )
    x, zero_point = random_codes(rng, shape, source), random_codes(rng, (), source)
    given, run = (
        (laid_out(rng, x), np.array(0.07, np.float32), np.array(zero_point)),
        depthwise.prepare_integers(XP, layer),
    )
    got = replayed(lambda *given: run(*given, window), *given)
    assert_same(got, expected(layer, x, 0.07, zero_point, window), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_pooling_keeps_the_layout(seed):
    rng = np.random.default_rng(seed)
    (window, shape), dtype = random_window(rng), ["float32", "int8", "float16", "uint8"][seed % 4]
    x = laid_out(rng, rng.integers(-99, 99, shape).astype(dtype))
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(dtype).min
    got = replayed(lambda x: pooling.maximum(XP, x, window, lowest, False)[0], x)
    np.testing.assert_array_equal(got, unfolded(x, window, lowest).max(2), strict=True)
    assert is_channels_last(got) if is_channels_last(x) else got.flags.c_contiguous
    if x.dtype == np.float32:
        got = replayed(lambda x: pooling.average(XP, x, window, True), x)
        assert_same(got, unfolded(x, window, 0).mean(2))


@pytest.mark.parametrize("dilation", [1, 3])
def test_pooling_by_a_window_that_is_mostly_padding(dilation):
    x = np.random.default_rng(0).standard_normal((2, 5, 2, 4), np.float32)
    window = slide((2, 4), (3, 9), strides=(1, 2), dilations=(1, dilation), pads=(3, 26, 1, 30))
    got = pooling.maximum(XP, x, window, -np.inf, False)[0]
    np.testing.assert_array_equal(got, unfolded(x, window, -np.inf).max(2))


def test_a_vast_window_costs_only_its_taps_inside_the_image():
    taps = 1 << 20
    window = slide((2,), (taps,), pads=(taps - 1, taps - 1))
    got = pooling.sums(XP, np.float32([[[1, 2]]]), window)
    np.testing.assert_array_equal(got[0, 0], np.r_[1, np.full(taps - 1, 3), 2])
