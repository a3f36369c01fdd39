import json
import subprocess
import sys

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import gpurt
from gpurt.cli import app, demo_model
from gpurt.engine import Engine

from models import assert_same, f32, graph, run_onnxruntime, session

CSV = "Plan;region;months;spend;tickets\n" + "basic;south;3;25,5;4\npro;NA;;95;0\n" * 3
MARKUP = "[bold]\x1b[2J:smile:[/x]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(demo_model.build(), "model.onnx")
    (tmp_path / "rows.csv").write_text(CSV)
    return tmp_path


def gpurt_says(*arguments, status=0):
    """What the command prints, on one line."""
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert result.output.replace("\n", "").isprintable()
    return " ".join(result.output.split())


def test_python_m_gpurt_starts_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "gpurt", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"gpurt {gpurt.__version__}\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"cupy", "numba", "pyarrow"}


def test_demo(device):
    said = gpurt_says("demo", "--device", device)
    assert "3 25 4 basic south leaves 0.85" in said
    assert f"Scored on {device}" in said


def test_the_demo_pipeline_means_the_same_to_onnxruntime(device):
    model, feeds = demo_model.build(), demo_model.customers()
    onnx.checker.check_model(model, full_check=True)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.onnx"], "absent.onnx: No such file"),
        (["inspect", "rows.csv"], "not a readable ONNX model"),
        (["inspect", "."], "directory"),
        (["inspect", MARKUP], r"[bold]\x1b[2J:smile:[/x]: No such file"),
        (["inspect", "model.onnx", "--dim", "length"], "expected NAME=LENGTH"),
        (["inspect", "model.onnx", "--dim", "length=3"], "no input has a dimension 'length'"),
        (["profile", "model.onnx", "absent.csv"], "absent.csv: No such file"),
        (["profile", "model.onnx", "model.onnx"], "must end in .csv"),
        (["profile", "model.onnx", "rows.csv", "--dim", "a=1"], "--dim is for made-up inputs"),
        (["profile", "model.onnx", "--trace", "absent/t.json"], "absent/t.json: No such file"),
        (["profile", "model.onnx", "--batch", str(10**20)], "too large"),
        (["compare", "model.onnx", "--reference", "tpu"], "'tpu', expected"),
        (["doctor"], "expected 'cuda'"),
    ],
)
def test_an_error_is_one_message_on_stderr(arguments, message):
    result = CliRunner().invoke(app, [*arguments, "--device", "cpu"], catch_exceptions=False)
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_inspect(device):
    said = gpurt_says("inspect", "model.onnx", "--device", device, "--batch", "250")
    for part in "plan string[?, 1]", "batch of 250", "fuses", "votes float[250, 2] 2 kB", "peak":
        assert part in said
    assert ("Uploads: 1, of 5 kB" in said) == (device == "cuda")
    assert gpurt_says("inspect", "model.onnx", "--device", device, "--dot").startswith("digraph")


@pytest.mark.parametrize("command", ["inspect", "profile", "compare"])
def test_names_stay_text(command):
    model = graph("g (float[N, L] x) => (float[N, L] y) { y = Neg(x) }")
    node = model.graph.node[0]
    node.name = node.output[0] = model.graph.output[0].name = MARKUP
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = MARKUP
    onnx.save(model, "marked.onnx")
    said = gpurt_says(command, "marked.onnx", "--device", "cpu")
    assert said.count(r"[bold]\x1b[2J:smile:[/x]") >= 2


def test_profile(device, folder):
    said = gpurt_says("profile", "model.onnx", "rows.csv", "--device", device, "--trace", "t.json")
    assert "On rows 0 to 5 of rows.csv" in said
    events = json.loads((folder / "t.json").read_text())["traceEvents"]
    assert "Forest" in [event["name"] for event in events]


def test_a_failure_on_made_up_inputs_says_so():
    onnx.save(graph("g (float[N, a] x, float[N, b] z) => (float[] y) { y = Add(x, z) }"), "m.onnx")
    said = gpurt_says("profile", "m.onnx", "--device", "cpu", "--dim", "a=3", status=1)
    assert "That was on made-up inputs, for a batch of 1, a = 3, b = 32" in said
    gpurt_says("profile", "m.onnx", "--device", "cpu", "--dim", "a=3", "--dim", "b=3")


def test_compare_reads_the_whole_file(device):
    said = gpurt_says("compare", "model.onnx", "rows.csv", "--device", device, "--batch", "4")
    assert "on rows 0 to 5 of rows.csv" in said
    assert "label 6 0" in said
    assert "All values agree" in said
    assert ("against unoptimised cpu" in said) == (device == "cpu")


def test_compare_shows_the_first_difference(monkeypatch):
    onnx.save(graph("g (float[N] x) => (float[N] y) { a = Neg(x) y = Softmax(a) }"), "m.onnx")
    pq.write_table(pa.table({"x": f32(range(10))}), "x.parquet")
    run = Engine.run

    def faulty(engine, names, feeds, where):
        results = run(engine, names, feeds, where)
        if engine._level and "a" in names:
            results[names.index("a")][feeds["x"] == 7] = 1
        return results

    monkeypatch.setattr(Engine, "run", faulty)
    said = gpurt_says("compare", "m.onnx", "x.parquet", "--device", "cpu", "--batch", "3", status=1)
    for part in "rows 6 to 8", "differs is 'a', in 1 of its 3", "from Neg 'a'", "[1] -7.0 1.0":
        assert part in said


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("float[N, 2] x, float s", "on in.npz:"),
        ("float[N, 2] x, float[N, 2] z", "on rows 0 to 4 of in.npz:"),
        ("float[2, 2] x, float[2, 2] z", "on rows 0 to 4 of in.npz:"),
    ],
)
def test_compare_on_arrays(inputs, expected):
    onnx.save(graph(f"g ({inputs}) => (float[] y) {{ y = Mul(x, {inputs[-1]}) }}"), "m.onnx")
    np.savez("in.npz", x=np.ones((5, 2)), z=np.ones((5, 2)), s=2.0)
    assert expected in gpurt_says("compare", "m.onnx", "in.npz", "--device", "cpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "pro;west;many;1;1\n", "line 8, column 'months'"),
        (CSV.partition("\n")[0], "it has no rows"),
        ("a,b\n1,2\n", "months"),
    ],
)
def test_a_bad_file_is_named(folder, content, message):
    (folder / "bad.csv").write_text(content)
    said = gpurt_says("compare", "model.onnx", "bad.csv", "--device", "cpu", status=1)
    assert said.startswith("error: bad.csv: ")
    assert message in said
