"""`gpurt.backend`, beyond what the standard's node tests use."""

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import gpurt

from models import assert_same, f32, graph, i64, text

MODEL = graph(
    "g (float[2] x, float[2] bias) => (float[2] sum, float[2] negated) {"
    " sum = Add(x, bias)  negated = Neg(x) }",
    constants={"bias": f32([10, 20])},
)
X = f32([1, 2])


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}, [X, f32([10, 20])]])
def test_inputs_and_outputs_go_by_position_or_name(device, inputs):
    outputs = gpurt.backend.run_model(MODEL, inputs, device.upper())
    assert_same(list(outputs), [f32([11, 22]), -X])
    assert outputs["negated"] is outputs[1]


def test_too_many_inputs():
    with pytest.raises(gpurt.InputError, match="got 3 inputs"):
        gpurt.backend.run_model(MODEL, [X, X, X])


def test_run_node(device):
    def run(op_type, names, inputs, opset=None, **attributes):
        node = helper.make_node(op_type, names, ["y"], **attributes)
        return gpurt.backend.run_node(node, inputs, device.upper(), opset_version=opset)[0]

    assert_same(run("Clip", ["x", "", "max"], [X, f32(1)]), f32([1, 1]))
    assert_same(run("Clip", ["x"], [X], opset=6, max=1.0), f32([1, 1]))
    assert_same(run("SequenceLength", ["x"], [[X, f32([3])]]), i64(2))
    assert_same(run("StringConcat", ["x", "x"], [np.array(["a"])] * 2), text(["aa"]))
    assert_same(run("Binarizer", ["x"], [X], domain="ai.onnx.ml", threshold=1.0), f32([0, 1]))


def test_supports_device():
    assert gpurt.backend.supports_device("CPU")
    assert gpurt.backend.supports_device("CUDA") == (gpurt.get_device() == "GPU")
    assert not gpurt.backend.supports_device("CUDA:999")
    assert not gpurt.backend.supports_device("TPU")


def test_is_compatible():
    assert gpurt.backend.is_compatible(MODEL)
    assert not gpurt.backend.is_compatible(graph("g (float x) => (float y) { y = Unheard(x) }"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from generating the cases
def test_onnx_can_drive_it():
    suite = onnx.backend.test.BackendTest(gpurt.backend).test_cases["OnnxBackendNodeModelTest"]
    result = suite("test_abs_cpu").run()
    assert result.wasSuccessful() and not result.skipped
