import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import f32, i8, run_op, u8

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


def test_refuses_an_input_of_another_type():
    inputs = lstm_inputs((2,))
    inputs[3] = inputs[3].astype(np.float16)
    with pytest.raises(gpurt.ModelError, match="input 3 is .*, expected a tensor of float32"):
        run_op("cpu", "DynamicQuantizeLSTM", *inputs, **CONTRIB)
