import numpy as np
import pytest

from benchmarks.resnet_model import build_resnet, resnet_feeds

from image_models import normal
from models import INF, NAN, assert_same, f16, f32, graph, run_onnxruntime, session, step_types

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": normal(RNG, 4, 4, 3, 3),
    "halved": normal(RNG, 4, 2, 3, 3),
    "single": normal(RNG, 4, 1, 3, 3),
    "point": normal(RNG, 4, 4, 1, 1),
    "b": normal(RNG, 4),
    "m": normal(RNG, 4),
    "v": normal(RNG, 4) ** 2,
    "channel": normal(RNG, 4, 1, 1),
    "row": normal(RNG, 4),
    "zero": f32(0),
    "six": f32(6),
}
CONV = "c = Conv<pads=[1, 1, 1, 1]>(x, w, b)"
NORM = "BatchNormalization(c, m, b, m, v)"


def fused_steps(device, body, x=None, r=None, opset=21):
    """The steps of the optimised plan, having checked that it gives the plain plan's answer."""
    signature = "g (float[N, 4, H, W] x, float[A, B, C, D] r) => (float[] y)"
    model = graph(f"{signature} {{ {body} }}", opset=opset, constants=CONSTANTS)
    rng = np.random.default_rng(1)
    x = normal(rng, 2, 4, 4, 4) if x is None else x
    feeds = {"x": x, "r": normal(rng, *x.shape) if r is None else r}
    fused, plain = session(model, device), session(model, device, optimize=False)
    assert_same(fused.run(None, feeds), plain.run(None, feeds), 1e-5, 1e-4)
    return step_types(fused)


@pytest.mark.parametrize(
    ("body", "step"),
    [
        (f"{CONV} y = {NORM}", "Conv"),
        (f"c = ConvTranspose<group=2>(x, halved) y = {NORM}", "ConvTranspose"),
        (f"{CONV} s = Mul(channel, c) t = Sub(six, s) y = Add(t, channel)", "Conv"),
        (f"{CONV} n = {NORM} s = Add(r, n) y = Relu(s)", "FusedConv"),
        ("c = Conv(x, point) s = Add(c, r) y = LeakyRelu<alpha=0.2>(s)", "FusedConv"),
        (
            "c = Conv<group=4, pads=[1,1,1,1]>(x, single) s = Add(c, x) y = Clip(s, zero, six)",
            "FusedConv",
        ),
    ],
)
def test_becomes_one_step(device, body, step):
    assert fused_steps(device, body) == [step]


def test_clip_by_attributes(device):
    assert fused_steps(device, f"{CONV} y = Clip<max=1.0>(c)", opset=9) == ["FusedConv"]


@pytest.mark.parametrize(
    "body",
    [
        f"{CONV} y = Add(c, row)",  # it broadcasts along the width, not the channels
        f"{CONV} s = Relu(c) y = Add(s, c)",
        f"{CONV} y = Add(c, c)",
        f"{CONV} s = Relu(c) y = Add(s, r)",
        f"{CONV} s = Add(c, r) y = Mul(s, channel)",
        f"{CONV} d = Conv(x, point) y = Add(c, d)",
        f"{CONV} y, p, q = BatchNormalization<training_mode=1>(c, m, b, m, v)",
    ],
)
@pytest.mark.slow
def test_keeps_apart_what_does_not_fit(device, body):
    assert len(fused_steps(device, body)) > 1


@pytest.mark.parametrize(("images", "residual"), [(2, (1, 4, 1, 4)), (1, (3, 4, 4, 4))])
@pytest.mark.slow
def test_a_residual_still_broadcasts(device, images, residual):
    rng = np.random.default_rng(2)
    x, r = normal(rng, images, 4, 4, 4), normal(rng, *residual)
    assert fused_steps(device, f"{CONV} s = Add(c, r) y = Relu(s)", x, r) == ["FusedConv"]


@pytest.mark.parametrize("activation", ["Relu(c)", "Clip(c, zero)", "LeakyRelu(c)"])
def test_nan_and_infinity_pass_as_they_would(device, activation):
    x = np.ones((1, 4, 1, 4), np.float32)
    x[0, 0, 0, :3] = NAN, INF, -INF
    assert fused_steps(device, f"c = Conv(x, point) y = {activation}", x) == ["FusedConv"]


@pytest.mark.slow
def test_float16_weights_are_not_scaled_out_of_range(device):
    source = "g (float16[1, 1, 1] x) => (float16[] y) { c = Conv(x, w) y = Mul(c, s) }"
    model = graph(source, constants={"w": f16([[[1024]]]), "s": f16(1024)})
    assert_same(session(model, device).run(None, {"x": f16([[[2**-10]]])}), [f16([[[1024]]])])


def test_a_resnet_is_convolutions_and_little_else(device):
    model = build_resnet(blocks=(2, 1), width=4, image_size=24, classes=5)
    loaded, feeds = session(model, device), resnet_feeds(2, image_size=24)
    assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-4)
    steps = step_types(loaded)
    trunk = steps[: steps.index("GlobalAveragePool")]
    assert [step for step in trunk if "Conv" not in step] == ["MaxPool"]
