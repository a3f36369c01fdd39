import os

import pytest

import gpurt

SIMULATED = os.environ.get("CUDASIM") == "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything imports onnxruntime


def pytest_collection_modifyitems(items):
    has_gpu = gpurt.get_device() == "GPU"
    for item in items:
        if item.get_closest_marker("cuda") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        elif item.get_closest_marker("real_gpu") and (SIMULATED or not has_gpu):
            item.add_marker(pytest.mark.skip(reason="needs a real GPU"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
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
