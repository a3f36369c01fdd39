import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, ints, normal, pick, seeds
from models import assert_same, i32, run_op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETERS = {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "Elu": 1}
PARAMETERS |= {
    "ThresholdedRelu": 1,
    "Relu": 0,
    "Tanh": 0,
    "Sigmoid": 0,
    "Softsign": 0,
    "Softplus": 0,
}
TIME, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5

each_layer = pytest.mark.parametrize("op_type", GATES)


def layer(rng, op_type, direction="bidirectional", hidden=HIDDEN):
    """Every input of a layer, and the attributes that it cannot do without."""
    directions, units = 1 + (direction == "bidirectional"), GATES[op_type] * hidden
    state = (BATCH, hidden)
    shapes = [(units, FEATURES), (units, hidden), (2 * units,), state]
    shapes += [state, (3 * hidden,)] if op_type == "LSTM" else []
    inputs = [
        normal(rng, TIME, BATCH, FEATURES),
        *(normal(rng, directions, *s) / 3 for s in shapes),
    ]
    inputs.insert(4, i32(ints(rng, 0, TIME, BATCH)))
    outputs = 3 if op_type == "LSTM" else 2
    return inputs, {"hidden_size": hidden, "direction": direction, "outputs": outputs}


@each_layer
@seeds(20)
def test_like_onnxruntime(device, op_type, seed):
    rng = np.random.default_rng(seed)
    inputs, attributes = layer(rng, op_type, pick(rng, "forward", "reverse", "bidirectional"))
    inputs[3:] = [pick(rng, x, x, None) for x in inputs[3:]]
    if rng.random() < 0.4:
        attributes["clip"] = 0.7
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op_type):
        attributes[flag] = pick(rng, 0, 1)
    if rng.random() < 0.7:
        # onnxruntime's RNN reads one alpha and one beta for each activation, needed or not.
        choices = [name for name, n in PARAMETERS.items() if op_type != "RNN" or n == 2]
        names = [pick(rng, *choices) for _ in range(FUNCTIONS[op_type] * len(inputs[1]))]
        attributes["activations"] = names
        for i, key in enumerate(["activation_alpha", "activation_beta"]):
            if count := sum(PARAMETERS[name] > i for name in names):
                attributes[key] = rng.uniform(0.2, 0.8, count).tolist()
    opset = pick(rng, 7, 14, 22)
    assert_like_onnxruntime(device, op_type, *inputs, opset=opset, tolerance=1e-4, **attributes)


@each_layer
@seeds(6)
def test_the_usual_activations_on_wider_states(device, op_type, seed):
    rng = np.random.default_rng(seed)
    direction = pick(rng, "forward", "reverse", "bidirectional")
    inputs, attributes = layer(rng, op_type, direction, hidden=pick(rng, 16, 37))
    inputs[3:] = [pick(rng, x, x, None) for x in inputs[3:7]]
    attributes |= {"linear_before_reset": seed % 2} if op_type == "GRU" else {}
    assert_like_onnxruntime(device, op_type, *inputs, opset=14, tolerance=1e-4, **attributes)


@each_layer
def test_batch_first_layout(device, op_type):
    inputs, attributes = layer(np.random.default_rng(0), op_type)
    y, *states = run_op(device, op_type, *inputs, **attributes)
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    want = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(run_op(device, op_type, *swapped, layout=1, **attributes), want, atol=1e-6)


@each_layer
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 3e-3), (np.float64, 1e-6)])
def test_other_float_types(device, op_type, dtype, tolerance):
    inputs, attributes = layer(np.random.default_rng(0), op_type)
    want = [y.astype(dtype) for y in run_op("cpu", op_type, *inputs, **attributes)]
    inputs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in inputs]
    assert_same(run_op(device, op_type, *inputs, **attributes), want, atol=tolerance)


@each_layer
def test_an_empty_batch(device, op_type):
    (x, w, r, *_), attributes = layer(np.random.default_rng(0), op_type)
    y, state, *_ = run_op(device, op_type, x[:, :0], w, r, **attributes)
    assert (y.shape, state.shape) == ((TIME, 2, 0, HIDDEN), (2, 0, HIDDEN))


@pytest.mark.parametrize("index", range(1, 8))
def test_lstm_refuses_an_input_of_the_wrong_shape(device, index):
    inputs, attributes = layer(np.random.default_rng(0), "LSTM")
    inputs[index] = inputs[index][..., 1:]
    with pytest.raises(gpurt.InputError, match="has shape .*, expected"):
        run_op(device, "LSTM", *inputs, **attributes)


def test_refuses_a_length_beyond_the_sequence(device):
    inputs, attributes = layer(np.random.default_rng(0), "GRU")
    inputs[4][1] = TIME + 1
    with pytest.raises(gpurt.InputError, match=r"a length is outside \[0, 4\]"):
        run_op(device, "GRU", *inputs, **attributes)
