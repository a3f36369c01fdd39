import os

import pytest

import gpurt

SIMULATED = os.environ.get("CUDASIM") == "1"

if SIMULATED:
    # The simulator takes the megabyte above a thread's stack pointer for local memory, and loses
    # what kernels write to a device array that happens to lie there. This fills that megabyte in
    # the processes started from here, among them the workers of `pytest -n`.
    os.environ["GLIBC_TUNABLES"] = f"glibc.rtld.optional_static_tls={1 << 20}"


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
def measure():
    """Counts the copies, kernels and waits of a block. Only a simulated device can."""
    if not SIMULATED:
        pytest.skip("needs a simulated device's counters")
    import cudasim

    return cudasim.measure
