"""Small networks that have been through onnxruntime's optimiser, or its quantiser and then that."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from image_models import normal
from models import assert_same, f32, graph, i64, run_onnxruntime, session, step_types

RNG = np.random.default_rng(0)


def network(source, opset, weights, **constants):
    drawn = {name: normal(RNG, *shape) / 3 for name, shape in weights.items()}
    return graph(source, opset=opset, constants=drawn | constants)


CONVOLUTIONAL = network(
    """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
        c1 = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        a1 = Relu(c1)
        c2 = Conv <pads = [1, 1, 1, 1], group = 4> (a1, w2)
        a2 = HardSigmoid(c2)
        c3 = Conv(a2, w3, b1)
        sum = Add(c3, a1)
        a3 = LeakyRelu(sum)
        mean = GlobalAveragePool(a3)
        gate = Sigmoid(mean)
        gated = Mul(a3, gate)
        most = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (gated)
        usual = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (gated)
        both = Concat <axis = 1> (most, usual)
        flat = Flatten(both)
        dense = Gemm <transB = 1> (flat, w4, b4)
        hidden = Tanh(dense)
        logits = MatMul(hidden, w5)
        y = Softmax(logits)
    }""",
    13,
    {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 1, 3, 3), "w3": (4, 4, 1, 1)}
    | {"w4": (6, 128), "b4": (6,), "w5": (6, 5)},
)
ATTENDING = network(
    """g (float[N, 6, 8] x) => (float[N, 6, 8] y) {
        square = Pow(x, two)
        power = ReduceMean <axes = [-1]> (square)
        padded = Add(power, tiny)
        root = Sqrt(padded)
        unit = Div(x, root)
        normal = Mul(unit, gain)
        q = MatMul(normal, wq)
        k = MatMul(normal, wk)
        v = MatMul(normal, wv)
        kt = Transpose <perm = [0, 2, 1]> (k)
        products = MatMul(q, kt)
        scores = Div(products, two)
        shares = Softmax <axis = -1> (scores)
        mixed = MatMul(shares, v)
        wide = MatMul(mixed, up)
        biased = Add(wide, bias)
        active = Relu(biased)
        narrow = MatMul(active, down)
        positive = Greater(x, tiny)
        y = Where(positive, narrow, v)
    }""",
    14,
    {"gain": (8,), "wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "up": (8, 48), "bias": (48,)}
    | {"down": (48, 8)},
    two=f32(2),
    tiny=f32(1e-4),
)
RECURRENT = network(
    """g (float[N, 6, 4] x) => (float[N, 3] y) {
        steps = Transpose <perm = [1, 0, 2]> (x)
        all, last = LSTM <hidden_size = 5> (steps, w, r)
        state = Squeeze(last, first)
        dense = Gemm(state, out, bias)
        y = Sigmoid(dense)
    }""",
    17,
    {"w": (1, 20, 4), "r": (1, 20, 5), "out": (5, 3), "bias": (3,)},
    first=i64([0]),
)
NETWORKS = {"convolutional": CONVOLUTIONAL, "attending": ATTENDING, "recurrent": RECURRENT}


def feeds_for(model, seed=0):
    _, *dims = model.graph.input[0].type.tensor_type.shape.dim
    return {"x": normal(np.random.default_rng(seed), 3, *(dim.dim_value for dim in dims))}


def peer(model, level, saved_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(saved_to)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # float32
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def optimised(model, folder):
    peer(model, "ORT_ENABLE_EXTENDED", folder / "optimised.onnx")
    return onnx.load(folder / "optimised.onnx")


def extensions(model):
    return {node.op_type for node in model.graph.node if node.domain}


@pytest.mark.parametrize("name", NETWORKS)
def test_an_optimised_file_takes_no_more_steps_than_its_plain_twin(device, name, tmp_path):
    plain, feeds = NETWORKS[name], feeds_for(NETWORKS[name])
    saved = optimised(plain, tmp_path)
    assert extensions(saved)
    loaded = session(saved, device)
    assert_same(loaded.run(None, feeds), run_onnxruntime(plain, feeds), 1e-4, 1e-5)
    assert len(step_types(loaded)) <= len(step_types(session(plain, device)))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.batches = (feeds_for(model, seed) for seed in range(3))

    def get_next(self):
        return next(self.batches, None)


def quantised(model, how, folder):
    """Weights of seven bits, since onnxruntime's sums saturate on a processor without VNNI."""
    paths, kinds = (folder / "plain.onnx", folder / "quantised.onnx"), quantization.QuantType
    onnx.save(model, paths[0])
    if how == "dynamic":
        quantization.quantize_dynamic(*paths, per_channel=True, reduce_range=True)
    else:
        operators = {"quant_format": quantization.QuantFormat.QOperator}
        operators["extra_options"] = {"ForceQuantizeNoInputCheck": True}  # for Where
        settings = {
            "operators": operators | {"activation_type": kinds.QUInt8},
            "pairs": {"activation_type": kinds.QUInt8, "per_channel": True},
            "16 bits": {"activation_type": kinds.QUInt16, "extra_options": {"UseQDQContribOps": 1}},
        }
        quantization.quantize_static(*paths, Calibration(model), reduce_range=True, **settings[how])
    return onnx.load(paths[1])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["dynamic", "operators", "pairs", "16 bits"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_quantised_file_runs_as_it_is_and_optimised(device, name, how, tmp_path):
    """A value beside a tie may fall either way, and that step is then carried to the output."""
    model, feeds = quantised(NETWORKS[name], how, tmp_path), feeds_for(NETWORKS[name])
    for each in model, optimised(model, tmp_path):
        (got,) = session(each, device).run(None, feeds)
        (want,) = peer(each, "ORT_DISABLE_ALL").run(None, feeds)
        assert_same(got, want, atol=1.5 * np.ptp(want) / 255)
