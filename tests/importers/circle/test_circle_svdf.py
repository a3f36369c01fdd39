"""SVDF over a stream of frames, against one LiteRT interpreter that keeps its state."""

import numpy as np
import pytest

import gpurt

from circle_models import RELU, RELU6, TANH, Net, Tensor, fed, options, out, single, stream_litert
from models import assert_same, f32, i8, i16, i32, session

BATCH, FEATURES, FILTERS, STEPS = 2, 5, 6, 7


def memory(frames, **details):
    return Tensor(shape=(BATCH, FILTERS * frames), fields={"isVariable": True}, **details)


def svdf(rank, activation):
    return options("SVDF", rank=rank, fusedActivationFunction=activation)


def check_stream(net, device, frames, tolerance):
    loaded, kept = session(net.tflite(), device), {}
    assert [x.name for x in loaded.get_inputs()] == ["x0"]
    names = [variable.name for variable in loaded.get_overridable_initializers()]
    feeds = [{"x0": frame} for frame in frames]
    for given, (want,) in zip(feeds, stream_litert(net.tflite(), feeds), strict=True):
        got, *updated = loaded.run(["y0", *(f"{name}.next" for name in names)], given | kept)
        kept = dict(zip(names, updated, strict=True))
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(f32(got), f32(want), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("rank", "frames", "activation", "biased"),
    [(1, 4, 0, True), (2, 3, RELU, False), (3, 1, TANH, True), (6, 2, RELU6, True)],
)
def test_float(device, rank, frames, activation, biased):
    rng = np.random.default_rng(0)
    shapes = (STEPS, BATCH, FEATURES), (FILTERS, FEATURES), (FILTERS, frames), FILTERS // rank
    x, feature, time, bias = (f32(rng.normal(size=shape)) for shape in shapes)
    inputs = fed(x[0]), feature, time, bias if biased else None, memory(frames)
    check_stream(single("SVDF", *inputs, options=svdf(rank, activation)), device, x, 1e-5)


def test_each_layer_has_a_memory_of_its_own(device):
    rng, net = np.random.default_rng(0), Net()
    x = f32(rng.normal(size=(STEPS, BATCH, FILTERS)))
    y = fed(x[0])
    for frames in 2, 3:
        weights = [f32(rng.normal(size=(FILTERS, n))) for n in (FILTERS, frames)]
        state = memory(frames)
        state.fields["name"] = "state"
        y = net.add("SVDF", y, *weights, None, state, options=svdf(1, TANH))
    check_stream(net, device, x, 1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_hybrid(device, dtype):
    """LiteRT rounds each frame to eight bits of its own range, which leaves these as they are."""
    rng = np.random.default_rng(0)
    x = f32(rng.integers(-127, 128, (STEPS, BATCH, FEATURES)) / 64)
    x[..., 0] = 127 / 64
    codes = (i8(rng.integers(-127, 128, (FILTERS, n))).view(dtype) for n in (FEATURES, 4))
    weights = [Tensor(each, scale=0.01) for each in codes]
    inputs = fed(x[0]), *weights, f32([1, -1, 0.5]), memory(4)
    check_stream(single("SVDF", *inputs, options=svdf(2, RELU)), device, x, 1e-5)


def integer_net(x, zero_point, activation=RELU):
    rng = np.random.default_rng(1)
    return single(
        "SVDF",
        fed(x, scale=0.02, zero_point=5),
        Tensor(i8(rng.integers(-127, 128, (FILTERS, FEATURES))), scale=0.01),
        Tensor(i16(rng.integers(-4000, 4000, (FILTERS, 4))), scale=2**-12),
        Tensor(i32(rng.integers(-(2**25), 2**25, 3)), scale=1.0),  # LiteRT ignores this scale
        memory(4, dtype=np.int16, scale=2**-13),  # which saturates at 4
        options=svdf(2, activation),
        to=out(np.int8, scale=0.08, zero_point=zero_point),
    )


@pytest.mark.parametrize("zero_point", [-128, 3])
def test_int8(device, zero_point):
    x = i8(np.random.default_rng(0).integers(-128, 128, (STEPS, BATCH, FEATURES)))
    check_stream(integer_net(x[0], zero_point), device, x, 1)


def test_a_run_leaves_nothing_behind():
    net = integer_net(i8(np.full((BATCH, FEATURES), 90)), 3)
    loaded = session(net.tflite(), "cpu")
    assert_same(loaded.run(None, net.feeds), loaded.run(None, net.feeds))


@pytest.mark.parametrize(
    ("rank", "frames", "words"),
    [(0, 4, "rank 0 must divide"), (4, 4, "rank 4 must divide"), (1, 3, "memory must have shape")],
)
def test_broken_rules(rank, frames, words):
    x, feature, time = (f32(np.ones(shape)) for shape in [(BATCH, 5), (FILTERS, 5), (FILTERS, 4)])
    net = single("SVDF", fed(x), feature, time, None, memory(frames), options=svdf(rank, 0))
    with pytest.raises(gpurt.ModelError, match=words):
        session(net.tflite(), "cpu")


def test_integers_take_no_other_activation():
    with pytest.raises(gpurt.UnsupportedError, match="other than RELU"):
        session(integer_net(i8(np.zeros((BATCH, FEATURES))), 0, TANH).tflite(), "cpu")
