import dataclasses
from pathlib import Path

import onnx
import onnxruntime
import pytest

import gpurt
from gpurt.cli import demo_model

from models import assert_same, graph

SCRIPT = (Path(__file__).parent / "support" / "onnxruntime_script.py").read_text()
NETWORK = """
net (float[batch, 3] x, float[1] scale)
=> (float[?, width] y, float total, seq(float[3]) rows, float[] shapeless)
<float[1] scale = {2}> {
    y = Mul(x, scale)
    shapeless = Neg(y)
    total = ReduceSum<keepdims = 0>(y)
    rows = SplitToSequence<keepdims = 0>(y)
}"""


def run_script(source, *arguments):
    namespace = {}
    exec(compile(source, "onnxruntime_script.py", "exec"), namespace)
    return namespace["main"](*arguments)


@pytest.mark.parametrize("annotated", [False, True])
def test_a_script_for_onnxruntime_needs_only_another_import(
    device, annotated, tmp_path, monkeypatch
):
    network = graph(NETWORK)
    if annotated:
        network.producer_name, network.domain, network.model_version = "maker", "org.example", 7
        network.doc_string, network.graph.doc_string = "Scales rows.", "The main graph."
        onnx.helper.set_model_props(network, {"owner": "risk", "threshold": "0.5"})
    onnx.save(demo_model.build(), tmp_path / "pipeline.onnx")
    onnx.save(network, tmp_path / "network.onnx")
    arguments = tmp_path / "pipeline.onnx", demo_model.customers(), tmp_path / "network.onnx"

    monkeypatch.setenv("GPURT_DEVICE", device)
    changed = SCRIPT.replace("import onnxruntime as ort", "import gpurt as ort")
    assert changed != SCRIPT
    facts, results = run_script(changed, *arguments)
    expected_facts, expected_results = run_script(SCRIPT, *arguments)
    assert facts == expected_facts
    assert_same(results, expected_results, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_setting_of_onnxruntime_is_accepted(name):
    theirs, ours = getattr(onnxruntime, name), getattr(gpurt, name)
    settings = {key for key, value in vars(theirs).items() if isinstance(value, property)}
    assert settings
    assert settings <= {field.name for field in dataclasses.fields(ours)}


def test_a_misspelt_setting_is_refused():
    with pytest.raises(AttributeError):
        gpurt.SessionOptions().intra_op_threads = 1


@pytest.mark.parametrize(
    ("setting", "value"), [("intra_op_num_threads", "2"), ("graph_optimization_level", "all")]
)
def test_a_bad_setting_is_named(setting, value):
    options = gpurt.SessionOptions(**{setting: value})
    with pytest.raises(gpurt.InputError, match=f"{setting} is '{value}'"):
        gpurt.InferenceSession(demo_model.build(), options, device="cpu")
