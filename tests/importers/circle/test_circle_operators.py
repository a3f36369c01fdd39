"""Each Circle operator against LiteRT, or against its definition where LiteRT lacks it."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from circle_cases import CASES, normal
from circle_models import RELU, TANH, Net, Tensor, fed, options, out, pack, run_litert, single
from models import assert_same, bools, i8, i32, session, step_types

# These also run on a simulated device in CI.
VITAL = {"CONV_2D int8", "ONE_HOT -1", "STRIDED_SLICE shrink fed", "RESIZE_BILINEAR plain 9"}


def check_against_litert(net, device):
    content = net.tflite()
    # This one reference kernel leaves the last channel out of its window, unlike the usual one.
    faulty = net.operators[-1][0] == "LOCAL_RESPONSE_NORMALIZATION"
    kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if faulty else "BUILTIN_REF"
    wanted = run_litert(content, net.feeds, kernels)
    results = session(content, device).run(None, net.feeds)
    for got, want, tensor in zip(results, wanted, net.operators[-1][2], strict=True):
        if tensor.scale is None:
            assert_same(got + got.dtype.type(0), want + want.dtype.type(0), rtol=1e-5, atol=1e-5)
        else:  # LiteRT rounds fixed-point products where gpurt rounds floats
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1)


@pytest.mark.parametrize(
    "title", [pytest.param(t, marks=() if t in VITAL else pytest.mark.slow) for t in CASES]
)
def test_matches_litert(title, device):
    check_against_litert(CASES[title], device)


@pytest.mark.parametrize(
    "title",
    ["CONV_2D int8", "DEPTHWISE_CONV_2D uint8", "FULLY_CONNECTED uint8", "BATCH_MATMUL int8"],
)
def test_a_quantised_layer_keeps_its_integers(title):
    steps = step_types(session(CASES[title].tflite(), "cpu"))
    assert [name for name in steps if name != "Transpose"] == ["IntegerLayer"]


def behind_transposes(net):
    """The same operator, with each input of rank 2 or more arriving through a TRANSPOSE."""
    ((name, inputs, outputs, given),), permuted = net.operators, Net()

    def detour(t):
        if t is None or not t.fed or len(t.shape) < 2:
            return t
        rank = len(t.shape)
        dynamic = tuple((axis + 1) % rank for axis in t.dynamic)
        source = dataclasses.replace(t, data=np.moveaxis(t.data, -1, 0).copy(), shape=())
        source.dynamic = dynamic
        result = dataclasses.replace(t, data=None, fed=False)
        return permuted.add("TRANSPOSE", source, [*range(1, rank), 0], to=result)

    permuted.add(name, *map(detour, inputs), options=given, to=outputs)
    return permuted


@pytest.mark.parametrize("title", [t for t, net in CASES.items() if len(net.operators) == 1])
def test_works_in_any_layout(title):
    check_against_litert(behind_transposes(CASES[title]), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [(3,), (1,), (1, 1, 1, 3)])
@pytest.mark.parametrize(("shape", "axes"), [((2, 4, 5, 3), (1, 2)), ((2, 3, 7), (2,))])
def test_instance_norm(shape, axes, parameters, device):
    x, gamma, beta = normal(*shape), normal(*parameters), normal(*parameters)
    given = options("InstanceNorm", epsilon=0.01, fusedActivationFunction=RELU)
    net = single("INSTANCE_NORM", fed(x), gamma, beta, options=given)
    per_channel = (-1,) if len(shape) == 4 else (-1, 1)
    standard = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)
    want = np.maximum(standard * gamma.reshape(per_channel) + beta.reshape(per_channel), 0)
    assert_same(session(net.circle(), device).run(None, net.feeds), [want], 1e-5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [6, 1])
def test_rms_norm(parameters, device):
    x, gamma = normal(2, 3, 6), normal(parameters)
    net = single("RMS_NORM", fed(x), gamma, options=options("RmsNorm", epsilon=0.01))
    want = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * gamma
    assert_same(session(net.circle(), device).run(None, net.feeds), [want], 1e-5, 1e-5)


def test_the_maximum_of_bools():
    net = single("REDUCE_MAX", fed(bools([[0, 1], [0, 0]])), [1], to=out(bool))
    assert_same(session(net.circle(), "cpu").run(None, net.feeds), [bools([1, 0])])


@pytest.mark.parametrize(("kind", "values"), [(17, [-8, 7, -1]), (-1, [8, 7, 15])])
def test_four_bit_weights_of_a_float_layer(kind, values):
    x = normal(2, 3)
    weights = Tensor(np.uint8([0x78, 0x0F]), shape=(1, 3), scale=0.5, fields={"type": kind})
    net = single("FULLY_CONNECTED", fed(x), weights)
    want = x @ (np.float32([values]).T / 2)
    assert_same(session(net.circle(), "cpu").run(None, net.feeds), [want], 1e-6, 1e-6)


@pytest.mark.slow
def test_integer_lstm(device):
    rng, step = np.random.default_rng(1), 1 / 128

    def weights(*shape):
        return [Tensor(i8(rng.integers(-127, 128, shape)), scale=0.005) for _ in range(4)]

    def state(dtype, scale):
        return Tensor(dtype=dtype, shape=(2, 4), scale=scale, fields={"isVariable": True})

    net = single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        fed(i8(rng.integers(-128, 128, (2, 9, 5))), scale=0.01, zero_point=3),
        *(*weights(4, 5), *weights(4, 4), None, None, None),
        *(Tensor(i32(rng.integers(-9000, 9000, 4)), scale=0.01 * 0.005) for _ in range(4)),
        *(None, None, state(np.int8, step), state(np.int16, 2**-12), *[None] * 4),
        options=options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=10),
        to=out(np.int8, scale=step),
    )
    model = net.model()
    graph = model.subgraphs[0]
    graph.operators[0].intermediates = [len(graph.tensors) - 1] * 5  # LiteRT reads their scales
    (want,) = run_litert(pack(model), net.feeds)
    (got,) = session(pack(model), device).run(None, net.feeds)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1)


def test_every_operator_is_tested_and_documented():
    from gpurt.importers.circle.operators import TRANSLATIONS

    tested = {title.split()[0] for title in CASES} | {"INSTANCE_NORM", "RMS_NORM"}
    assert tested == set(TRANSLATIONS)
    page = (Path(__file__).parents[3] / "docs" / "circle.md").read_text(encoding="utf-8")
    listed = page.split("## Operators")[1].split("\n## ")[0].split("`")[1::2]
    assert sorted(listed) == sorted(TRANSLATIONS)
