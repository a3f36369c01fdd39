import numpy as np
import pytest
from onnx import helper

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import assert_same, f32, i8, one_node, run_onnxruntime, run_op, session, u8

CONTRIB = {"domain": "com.microsoft", "opset": 17}


@pytest.mark.parametrize("channels_last", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("QLinearGlobalAveragePool", {}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    ],
)
def test_pools(device, op_type, attributes, channels_last):
    x = u8(np.random.default_rng(0).integers(0, 256, (2, 4, 5, 6)))
    inputs = x, f32(0.1), u8(120), f32(0.0371), u8(100)
    options = {**CONTRIB, **attributes, "channels_last": channels_last}
    assert_like_onnxruntime(device, op_type, *inputs, **options)


def lstm_inputs(scales):
    rng = np.random.default_rng(0)
    w, r = (i8(rng.integers(-63, 64, (2, depth, 20))) for depth in (4, 5))
    parameters = [f32(rng.uniform(0.005, 0.01, scales)), i8(np.zeros(scales))] * 2
    return [normal(rng, 3, 1, 4), w, r, normal(rng, 2, 40), *[None] * 4, *parameters]


@pytest.mark.slow
@pytest.mark.parametrize("scales", [(2,), (2, 20)])
def test_lstm(device, scales):
    options = {**CONTRIB, "hidden_size": 5, "direction": "bidirectional", "outputs": 3}
    assert_like_onnxruntime(device, "DynamicQuantizeLSTM", *lstm_inputs(scales), **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"direction": "reverse", "clip": 0.4},
        {"input_forget": 1},
        {"activations": ["HardSigmoid", "Relu", "Softsign"], "activation_alpha": [0.3]}
        | {"activation_beta": [0.4]},
    ],
    ids=lambda given: "-".join(given),
)
@pytest.mark.parametrize("present", ["", "bias states", "lengths peepholes"])
def test_lstm_options(device, dtype, given, present):
    rng, zero = np.random.default_rng(0), 64 if dtype == np.uint8 else 0
    w, r = ((rng.integers(-63, 64, (1, depth, 20)) + zero).astype(dtype) for depth in (4, 5))
    optional = [
        ("bias", normal(rng, 1, 40)),
        ("lengths", np.int32([3, 3])),
        ("states", normal(rng, 1, 2, 5)),
        ("states", normal(rng, 1, 2, 5)),
        ("peepholes", normal(rng, 1, 15)),
    ]
    inputs = [normal(rng, 3, 2, 4), w, r, *(x if name in present else None for name, x in optional)]
    inputs += [f32([0.01]), np.array([zero], dtype)] * 2
    options = {**CONTRIB, **given, "hidden_size": 5, "outputs": 3}
    assert_like_onnxruntime(device, "DynamicQuantizeLSTM", *inputs, **options)


def test_refuses_an_input_of_another_type():
    inputs = lstm_inputs((2,))
    inputs[3] = inputs[3].astype(np.float16)
    with pytest.raises(gpurt.ModelError, match="input 3 is .*, expected a tensor of float32"):
        run_op("cpu", "DynamicQuantizeLSTM", *inputs, **CONTRIB)


def coded(seed, *shape, dtype=np.uint8):
    """Values, a scale and a zero point."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = rng.integers(limits.min // 2, limits.max // 2, shape).astype(dtype)
    return values, np.array(0.02 + seed / 100, np.float32), np.array(seed + 40, dtype)


RESULT = np.array(0.04, np.float32), np.array(90, np.uint8)
SHARES = np.array(1 / 256, np.float32), np.array(0, np.uint8)
WEIGHTS = coded(1, 5, 4, dtype=np.int8)[0], np.float32([1, 2, 3, 4, 5]) / 999, np.zeros(5, np.int8)


@pytest.mark.parametrize("steps", [256, 255, 100.9])
def test_softmax_counts_whole_steps_as_onnxruntime_does(device, steps):
    inputs = [*coded(0, 20, 3), f32(1 / steps), u8(0)]
    model, feeds = one_node("QLinearSoftmax", inputs, domain="com.microsoft")
    model.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("QLinearAdd", [*coded(0, 3, 4), *coded(1, 4), *RESULT], {}),
        ("QLinearMul", [*coded(0, 3, 4), *coded(1, 3, 1), *RESULT], {}),
        ("QLinearSigmoid", [*coded(0, 9), *SHARES], {}),
        ("QLinearLeakyRelu", [*coded(0, 9), *RESULT], {"alpha": 0.2}),
        ("QLinearSoftmax", [*coded(0, 3, 4), *SHARES], {"axis": -1}),
        ("QLinearConcat", [*RESULT, *coded(0, 3, 2), *coded(1, 3, 4)], {"axis": 1}),
        (
            "QGemm",
            [*coded(0, 3, 4), *WEIGHTS, np.int32([9, 0, -900, 5, 70]), *RESULT],
            {"transB": 1},
        ),
        ("QGemm", [*coded(0, 4, 3), *coded(1, 4, 5)], {"transA": 1, "alpha": 0.5}),
    ],
)
def test_quantized_arithmetic_is_within_a_step_of_onnxruntime(device, op_type, inputs, attributes):
    model, feeds = one_node(op_type, inputs, domain="com.microsoft", **attributes)
    if op_type == "QLinearSoftmax":  # `one_node` takes this attribute's name for the model's opset
        model.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    (got,), (want,) = session(model, device).run(None, feeds), run_onnxruntime(model, feeds)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype(float), want, rtol=1e-6, atol=want.dtype == np.uint8)
