"""Quantised products and convolutions become integer layers, and give what their nodes would."""

import numpy as np
import pytest

import gpurt

from integer_layers import random_codes
from models import (
    assert_same,
    f32,
    flattened,
    graph,
    i8,
    i32,
    i64,
    run_onnxruntime,
    session,
    step_types,
    u8,
)

rng = np.random.default_rng(0)
SCALES = f32(rng.uniform(0.001, 0.002, 6))
CONSTANTS = {
    "w": random_codes(rng, (20, 6), np.int8) // 2,  # or onnxruntime saturates without VNNI
    "wt": random_codes(rng, (6, 20), np.int8) // 2,
    "square": random_codes(rng, (6, 6), np.int8),
    "k": random_codes(rng, (6, 4, 3, 2), np.int8) // 2,
    "depthwise": random_codes(rng, (6, 1, 3, 3), np.int8) // 2,
    "reals": f32(rng.normal(0, 0.05, (6, 20))),
    "ws": SCALES,
    "wz": i8(rng.integers(-9, 9, 6)),
    "zeros": np.zeros(6, np.int8),
    "xs": f32(0.05),
    "xz": u8(120),
    "ys": f32(0.011),
    "yz": u8(100),
    "whole": i32(rng.integers(-3000, 3000, 6)),
    "bs": SCALES * f32(0.05),
    "b": f32(rng.normal(0, 0.3, 6)),
    "planes": f32(rng.normal(0, 0.3, (6, 1, 1))),
    "low": f32(0),
    "high": f32(0.6),
    "pads": i64([0, 0, 1, 0, 0, 0, 2, 1]),
}
ROWS, IMAGES = "uint8[N, 20]", "uint8[N, 4, H, W]"
FEEDS = {
    ROWS: random_codes(rng, (9, 20), np.uint8),
    IMAGES: random_codes(rng, (2, 4, 6, 5), np.uint8),
    "uint8[N, 6, H, W]": random_codes(rng, (2, 6, 4, 5), np.uint8),
    "uint8[N, 6]": random_codes(rng, (9, 6), np.uint8),
    "float[N, T, 20]": f32(rng.normal(size=(2, 3, 20))),
    "float[N, 4, H, W]": f32(rng.normal(size=(2, 4, 6, 5))),
}
REAL = "r = DequantizeLinear(x, xs, xz)"
MATRIX = f"{REAL}; m = DequantizeLinear<axis=1>(w, ws, wz)"
FILTERS = f"{REAL}; m = DequantizeLinear<axis=0>(k, ws, zeros)"
BIAS = "c = DequantizeLinear<axis=0>(whole, bs)"
CODED = "y = QuantizeLinear(s, ys, yz)"
QLINEAR = "x, xs, xz, {}, ws, zeros"
DYNAMIC = "q, qs, qz = DynamicQuantizeLinear(x)"


def build(x, body, outputs="y", **constants):
    """A model with the constants that it uses."""
    source = f"g ({x} x) => ({outputs}) {{ {flattened(body)} }}"
    used = {name for node in graph(source).graph.node for name in node.input}
    given = {name: value for name, value in (CONSTANTS | constants).items() if name in used}
    return graph(source, constants=given)


def assert_close(got, want):
    """Codes may differ by one where the real number is all but a tie."""
    for a, b in zip(got, want, strict=True):
        if b.itemsize > 1:
            assert_same(a, b, 1e-5, 1e-5)
        else:
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            assert np.abs(i32(a) - b).max(initial=0) <= 1
            assert np.count_nonzero(a != b) <= b.size / 20


def check(device, x, body, outputs="y", feed=None, **constants):
    """The steps of a model, whose results must be those of its nodes run one by one."""
    model, feeds = build(x, body, outputs, **constants), {"x": FEEDS[x] if feed is None else feed}
    fused = session(model, device)
    assert_close(fused.run(None, feeds), session(model, "cpu", optimize=False).run(None, feeds))
    return step_types(fused)


ONE_LAYER = {
    "MatMulInteger": (ROWS, "y = MatMulInteger(x, w, xz, wz)"),
    "no zero points": (ROWS, "y = MatMulInteger(x, w)"),
    "ConvInteger": (IMAGES, "y = ConvInteger<pads=[1, 0, 2, 1]>(x, k, xz)"),
    "QLinearMatMul": (ROWS, f"y = QLinearMatMul({QLINEAR.format('w')}, ys, yz)"),
    "QLinearConv": (
        IMAGES,
        f"y = QLinearConv<strides=[2, 1]>({QLINEAR.format('k')}, ys, yz, whole)",
    ),
    "QGemm": (ROWS, f"y = com.microsoft.QGemm<transB=1>({QLINEAR.format('wt')}, whole, ys, yz)"),
    "QGemm to float": (ROWS, f"y = com.microsoft.QGemm<alpha=0.5>({QLINEAR.format('w')}, whole)"),
    "MatMul": (ROWS, f"{MATRIX}; s = MatMul(r, m); {CODED}"),
    "MatMul to float": (ROWS, f"{MATRIX}; y = Relu(Add(b, MatMul(r, m)))"),
    "Gemm": (ROWS, f"{MATRIX}; {BIAS}; s = Relu(Gemm(r, m, c)); {CODED}"),
    "scaled Gemm": (ROWS, f"{MATRIX}; y = Gemm<alpha=2.0, beta=0.5>(r, m, b)"),
    "Conv": (
        IMAGES,
        f"{FILTERS}; {BIAS}; s = Clip(Conv<pads=[1, 1, 1, 1]>(r, m, c), low, high); {CODED}",
    ),
    "added bias": (ROWS, f"{MATRIX}; {BIAS}; s = Add(MatMul(r, m), c); {CODED}"),
    "Conv to float": (IMAGES, f"{FILTERS}; y = LeakyRelu(Add(Conv(r, m), planes))"),
    "depthwise": (
        "uint8[N, 6, H, W]",
        f"{REAL}; s = Conv<group=6>(r, DequantizeLinear<axis=0>(depthwise, ws, wz)); {CODED}",
    ),
    "weights quantised in the graph": (
        ROWS,
        f"""{REAL}; codes = QuantizeLinear<axis=0>(reals, ws, zeros);
        y = MatMul(r, Transpose(DequantizeLinear<axis=0>(codes, ws, zeros)))""",
    ),
}


@pytest.mark.parametrize("name", ONE_LAYER)
def test_each_spelling_is_one_layer(device, name):
    assert check(device, *ONE_LAYER[name]) == ["IntegerLayer"]


@pytest.mark.parametrize("name", ONE_LAYER)
def test_each_spelling_agrees_with_onnxruntime(name):
    x, body = ONE_LAYER[name]
    model, feeds = build(x, body), {"x": FEEDS[x]}
    assert_close(session(model, "cpu").run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("name", ["QLinearMatMul", "QLinearConv", "Conv"])
def test_an_empty_batch_gives_an_empty_result(device, name):
    x, body = ONE_LAYER[name]
    assert check(device, x, body, feed=FEEDS[x][:0]) == ["IntegerLayer"]


def test_an_empty_image_leaves_only_padding(device):
    body = f"y = QLinearConv<pads=[2, 0, 2, 0]>({QLINEAR.format('k')}, ys, yz, whole)"
    assert check(device, IMAGES, body, feed=FEEDS[IMAGES][:, :, :0]) == ["IntegerLayer"]


@pytest.mark.parametrize(
    ("x", "name", "message"),
    [("uint8[N, K]", "MatMul", "cannot multiply"), ("uint8[N, C, H, W]", "Conv", "4 input chan")],
)
def test_an_input_of_the_wrong_width_is_refused(device, x, name, message):
    usual, body = ONE_LAYER[name]
    with pytest.raises(gpurt.InputError, match=message):
        session(build(x, body), device).run(None, {"x": FEEDS[usual][:, :3]})


def scaled(sums, scales="ws"):
    return f"Mul(Cast<to=1>({sums}), Mul(qs, {scales}))"


@pytest.mark.parametrize("activation", ["Identity", "Relu", "Gelu"])
def test_a_dynamic_layer_takes_its_scales_bias_and_activation(device, activation):
    body = f"{DYNAMIC}; y = {activation}(Add(b, {scaled('MatMulInteger(q, w, qz, wz)')}))"
    assert check(device, "float[N, T, 20]", body) == ["DynamicQuantizeLinear", "IntegerLayer"]


def test_a_dynamic_convolution_does_too(device):
    body = f"{DYNAMIC}; y = Relu(Add({scaled('ConvInteger(q, k, qz)', 'ys')}, planes))"
    assert check(device, "float[N, 4, H, W]", body) == ["DynamicQuantizeLinear", "IntegerLayer"]


def test_layers_on_the_same_codes_become_one(device):
    first, second = scaled("MatMulInteger(q, w, qz)"), scaled("MatMulInteger(q, other, qz, wz)")
    body = f"{DYNAMIC}; y = Add({first}, b); z = {second}"
    steps = check(device, "float[N, T, 20]", body, "y, z", other=CONSTANTS["wt"].T)
    assert steps == ["DynamicQuantizeLinear", "IntegerLayer", "Split"]


@pytest.mark.parametrize(
    ("x", "body"),
    [
        (IMAGES, f"{FILTERS}; s = Conv(r, m, b); {CODED}"),  # no whole number of units
        (ROWS, f"{MATRIX}; s = Gemm(r, m, Mul(b, huge)); {CODED}"),
        (ROWS, f"{MATRIX}; s = LeakyRelu(MatMul(r, m)); {CODED}"),
        (ROWS, f"{MATRIX}; y = QuantizeLinear(MatMul(r, m), ys, wide)"),
        (ROWS, f"{MATRIX}; y = QuantizeLinear(MatMul(r, m), ws, wz)"),
        (ROWS, f"{MATRIX}; y = Add(Relu(MatMul(r, m)), b)"),
        (IMAGES, f"{FILTERS}; y = Add(Conv<pads=[0, 1, 0, 1]>(r, m), b)"),  # along the width
    ],
)
def test_what_a_layer_cannot_do_follows_it(device, x, body):
    first, _ = check(device, x, body, wide=np.array(7, np.int16), huge=f32(1e9))
    assert first == "IntegerLayer"


@pytest.mark.parametrize(
    "body",
    [
        f"{REAL}; y = MatMul(r, DequantizeLinear<axis=0>(square, ws))",  # scales along the sum
        f"{REAL}; y = MatMul(r, DequantizeLinear(wide, ys))",
        f"{REAL}; y = MatMul(r, DequantizeLinear<axis=0, block_size=3>(square, blocks))",
        "y = MatMul(DequantizeLinear(x, ws), DequantizeLinear(square, ys))",
        "y = MatMul(Cast<to=1>(x), DequantizeLinear(square, ys))",
    ],
)
def test_other_products_stay_in_floats(body):
    wide, blocks = CONSTANTS["square"].astype(np.int16) * 9, np.stack([SCALES, SCALES * 2])
    assert "IntegerLayer" not in check("cpu", "uint8[N, 6]", body, wide=wide, blocks=blocks)


def test_values_inside_a_layer_can_be_asked_for(device):
    model, feeds = build(*ONE_LAYER["Conv"]), {"x": FEEDS[IMAGES]}
    fused, plain = session(model, device), session(model, "cpu", optimize=False)
    for names in ["r", "m"], ["s", "c", "y"]:
        assert_close(fused.run(names, feeds), plain.run(names, feeds))


@pytest.mark.parametrize(("weight", "count"), [(0, 1), (-100, 2)])
def test_a_bias_near_the_limit_stays_an_integer_unless_sums_could_wrap(device, weight, count):
    k, whole, scales = CONSTANTS["k"].copy(), CONSTANTS["whole"].copy(), SCALES.copy()
    k[2], whole[2], scales[2] = weight, -(2**31) + 1000, 1e-9
    body = f"{FILTERS}; {BIAS}; s = Conv(r, m, c); {CODED}"
    constants = {"k": k, "whole": whole, "ws": scales, "bs": scales * CONSTANTS["xs"]}
    assert len(check(device, IMAGES, body, **constants)) == count


def test_weights_are_not_copied():
    loaded = session(build(*ONE_LAYER["Conv"]), "cpu")
    (node,) = loaded._engine.plan(loaded._engine.outputs).graph.nodes
    (layer,) = node.attributes["layers"]
    assert np.shares_memory(layer.weights, loaded._engine.model.graph.constants["k"])


@pytest.mark.parametrize(
    ("moved", "steps"),
    [
        ("Flatten(Transpose<perm=[0, 2, 1, 3]>(r))", ["Transpose", "Flatten"]),
        ("MaxPool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(r)", ["MaxPool"]),
        ("Pad(r, pads)", ["Pad"]),
        ("Pad(r, pads, low)", ["Pad"]),
        ("Concat<axis=1>(r, DequantizeLinear(x, xs, xz))", ["Concat"]),
    ],
)
def test_codes_are_moved_as_they_are(device, moved, steps):
    assert check(device, IMAGES, f"{REAL}; y = QuantizeLinear({moved}, xs, xz)") == steps


@pytest.mark.parametrize(
    "body",
    [
        "y = QuantizeLinear(Flatten(r), ys, xz)",
        "y = QuantizeLinear(Pad(r, pads, high), xs, xz)",
        "y = Concat<axis=1>(r, DequantizeLinear(x, xs, yz))",
        "y = MaxPool<kernel_shape=[2, 2], dilations=[7, 1], pads=[1, 0, 1, 0]>(r)",
    ],
)
def test_codes_that_would_differ_are_not_kept(body):
    check("cpu", IMAGES, f"{REAL}; {body}")
