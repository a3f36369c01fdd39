import os
from contextlib import nullcontext

import onnx
import pytest
from switches import plain_kernels
from typer.testing import CliRunner

import gpurt
from gpurt.cli import app
from gpurt.devices import switch

from commands import MIRROR

SIMULATED = os.environ.get("CUDASIM") == "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything imports onnxruntime

# Tests use small batches, and are meant for the compiled kernels. These take the plain ones too.
switch.LARGE = 0
ALSO_PLAIN = {
    f"test_{name}.py"
    for name in (
        *("classical", "encoders", "trees", "attention", "convolution", "integer_layer_kernels"),
        *("matmul", "normalization", "pooling", "quantize", "recurrent", "resize", "warping"),
    )
}


def pytest_addoption(parser):
    parser.addoption("--plain", action="store_true", help="use the CPU's plain kernels throughout")


def pytest_collection_modifyitems(items):
    items[:] = [x for x in items if not x.get_closest_marker("plain") or x.path.name in ALSO_PLAIN]
    has_gpu = gpurt.get_device() == "GPU"
    for item in items:
        if item.get_closest_marker("cuda") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        elif item.get_closest_marker("real_gpu") and (SIMULATED or not has_gpu):
            item.add_marker(pytest.mark.skip(reason="needs a real GPU"))


@pytest.fixture(autouse=True)
def _kernels(request):
    is_plain = request.config.getoption("plain") or request.node.get_closest_marker("plain")
    with plain_kernels() if is_plain else nullcontext():
        yield


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("cpu", id="plain", marks=pytest.mark.plain),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def device(request):
    """Runs the test once on each device."""
    return request.param


@pytest.fixture
def simulator():
    """A simulated device's counters, profiler and faults."""
    if not SIMULATED:
        pytest.skip("needs a simulated device")
    import cudasim

    return cudasim


@pytest.fixture
def measure(simulator):
    """Counts the copies, kernels and waits of a block."""
    return simulator.measure


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in an empty folder, on `content` if that is given."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, content=None, model=MIRROR, device="cpu", stdin=None):
        onnx.save(model, "model.onnx")
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / arguments[0]).write_bytes(data)
        result = CliRunner().invoke(
            app, ["run", "model.onnx", *arguments, "--device", device], stdin
        )
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result

    return invoke
