"""Fourier transforms, windows and mel filters."""

import numpy as np
import pytest
from onnx import TensorProto

import gpurt

from models import assert_same, f32, graph, i32, i64, one_node, run_onnxruntime, run_op, session


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def parts(z):
    return np.stack([z.real, z.imag], axis=-1)


def by_definition(x, length, sign=-1):
    """The transform along axis 1, as a matrix product."""
    z = (x @ [1, 1j][: x.shape[-1]])[:, :length]
    return z @ np.exp(sign * 2j * np.pi * np.outer(range(z.shape[1]), range(length)) / length)


@pytest.mark.parametrize("length", [1, 2, 7, 32, 61, 67, 360, 2 * 101])
def test_every_kind_of_length(device, length):
    x = normal(3, 50, 2)
    got = run_op(device, "DFT", x, i64(length))
    assert_same(got, parts(by_definition(x, length)), atol=1e-10)
    got = run_op(device, "DFT", x, i32(length), inverse=1)
    assert_same(got, parts(by_definition(x, length, 1) / length), atol=1e-10)


@pytest.mark.parametrize("length", [1 << 15, 10_007])
def test_long_signal(device, length):
    x = normal(1, length, 1)
    assert_same(run_op(device, "DFT", x), parts(np.fft.fft(x[..., 0])), atol=1e-9)


@pytest.mark.parametrize(("bins", "length"), [(5, 8), (5, 9), (5, 4), (3, 12), (1, 1)])
def test_real_inverse(device, bins, length):
    x = normal(bins, 2, 2)
    got = run_op(device, "DFT", x, i64(length), i64(0), inverse=1, onesided=1)
    assert_same(got, np.fft.irfft(x @ [1, 1j], length, axis=0)[..., None], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_default_axis_and_dtype(device, opset, axis, dtype):
    x = normal(2, 6, 5, 1).astype(dtype)
    want = parts(np.fft.rfft(x[..., 0].astype(np.float64), axis=axis)).astype(dtype)
    got = run_op(device, "DFT", x, opset=opset, onesided=1)
    assert_same(got, want, np.finfo(dtype).eps, 1e-6)


def test_empty_batch(device):
    assert run_op(device, "DFT", np.zeros((0, 67, 1))).shape == (0, 67, 2)
    assert run_op(device, "STFT", np.zeros((0, 9, 1)), i64(2), None, i64(4)).shape == (0, 3, 3, 2)


@pytest.mark.parametrize(("shape", "onesided"), [((2, 41, 1), 1), ((2, 41, 2), 0), ((2, 41), 1)])
def test_stft(device, shape, onesided):
    x, window = normal(*shape), np.hanning(12)
    frames = [np.atleast_3d(x)[:, i : i + 12] * window[:, None] for i in range(0, 30, 5)]
    want = np.stack([by_definition(frame, 12) for frame in frames], axis=1)
    got = run_op(device, "STFT", x, i64(5), window, onesided=onesided)
    assert_same(got, parts(want[..., :7] if onesided else want), atol=1e-10)


def test_inferred_shapes_hold(device):
    model = graph("""g (double[2, 40, 1] x) => (double[?, ?, ?, ?] y, int64[4] shape)
        <int64 step = {4}, int64 length = {16}> {
        y = STFT(x, step, "", length)  shape = Shape(y) }""")
    y, shape = session(model, device).run(None, {"x": normal(2, 40, 1)})
    assert y.shape == tuple(shape) == (2, 7, 9, 2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("DFT", [normal(1, 4, 3)], {}, "last axis of 1"),
        ("DFT", [normal(1, 4, 1), i64(0)], {}, "dft_length is 0"),
        ("DFT", [normal(1, 4, 1), None, i64(-1)], {}, "axis is -1"),
        ("DFT", [normal(1, 4, 2)], {"onesided": 1}, "needs real"),
        ("STFT", [normal(1, 4, 1), i64(0)], {}, "frame_step is 0"),
        ("STFT", [normal(1, 4, 1), i64(1), None, i64(5)], {}, "longer than the signal"),
        ("STFT", [normal(1, 4, 1), i64(1), normal(3), i64(2)], {}, r"expected \[2\]"),
        ("HannWindow", [i64(-1)], {}, "size is -1"),
        ("MelWeightMatrix", [i64(8), i64(16), i64(100), f32(0), f32(90)], {}, "edges"),
    ],
)
def test_refusals(device, op_type, inputs, attributes, message):
    with pytest.raises(gpurt.InputError, match=message):
        run_op(device, op_type, *inputs, **attributes)


@pytest.mark.parametrize(("name", "want"), [("Hann", np.hanning), ("Blackman", np.blackman)])
def test_windows_in_double(device, name, want):
    options = {"periodic": 0, "output_datatype": TensorProto.DOUBLE}
    assert_same(run_op(device, f"{name}Window", i64(33), **options), want(33), atol=1e-15)
    assert_same(run_op(device, f"{name}Window", i64(0), **options), want(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16000, 0, 8000), (128, 2048, 44100, 20, 20000), (40, 33, 8000, 300, 3400)],
)
def test_mel_filters(device, bands, length, rate, low, high):
    inputs = [i64(bands), i64(length), i64(rate), f32(low), f32(high)]
    model, feeds = one_node("MelWeightMatrix", inputs)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), atol=1e-6)


def test_a_constant_signal_keeps_its_windows_faint_frequencies(device):
    window = f32(0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10))
    levels = f32(np.random.default_rng(0).uniform(0.01, 0.1, (200, 1)))
    got = run_op(device, "STFT", levels.repeat(20, 1)[..., None], i64(5), window)
    want = levels * np.abs(np.fft.rfft(window.astype(np.float64)))
    np.testing.assert_allclose(np.hypot(*got[:, 0].T).T, want, rtol=1e-5)
