import ctypes
import importlib.abc
import os
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from typer.testing import CliRunner

import gpurt
from gpurt.cli import app
from gpurt.devices import selection
from gpurt.devices.cuda.support import driver as cuda_driver

from models import f32, graph

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = graph("g (float[N] x) => (float[N] y) { y = Neg(x) }")
INSTALL_12, INSTALL_13 = (f'pip install "cupy-cuda{n}x[ctk]>=14.2"' for n in (12, 13))
MISSING = ModuleNotFoundError("No module named 'cupy'", name="cupy")
BROKEN = ImportError("libcudart.so.13: cannot open shared object file")


def driver(version=13000, capability=(9, 0), status=0):
    """Stands in for libcuda."""

    def answer(pointer, value):
        pointer.contents.value = value
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: status,
        cuDriverGetVersion=lambda out: answer(out, version),
        cuDeviceGetAttribute=lambda out, which, gpu: answer(out, capability[which - 75]),
    )


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.delenv("GPURT_DEVICE", raising=False)
    selection._warn_once.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """Makes this a machine with the given driver, on which importing CuPy raises `failure`."""

    def make(library, failure=MISSING, builds=()):
        class Refuser(importlib.abc.MetaPathFinder):
            def find_spec(self, name, path=None, target=None):
                if name == "cupy":
                    raise failure

        monkeypatch.delitem(sys.modules, "cupy", raising=False)
        monkeypatch.setattr(sys, "meta_path", [Refuser(), *sys.meta_path])
        monkeypatch.setattr(cuda_driver, "library", lambda: library)
        monkeypatch.setattr(cuda_driver, "installed_cupys", lambda: list(builds))

    return make


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("failure", [MISSING, BROKEN])
@pytest.mark.parametrize(
    ("library", "reason"),
    [(None, "no NVIDIA driver"), (driver(status=100), "no GPU"), (driver(status=34), "no GPU")],
)
def test_auto_is_silent_without_a_gpu(machine, library, reason, failure):
    machine(library, failure)
    session = gpurt.InferenceSession(MODEL)
    assert (session.device, session.get_providers()) == ("cpu", [CPU])
    assert reason in session.fallback_reason
    assert session.run(None, {"x": f32([1])})[0].tolist() == [-1]
    assert (gpurt.get_device(), gpurt.get_available_providers()) == ("CPU", [CPU])


@pytest.mark.parametrize(("failure", "cause"), [(MISSING, "not installed"), (BROKEN, "libcudart")])
def test_auto_warns_once_when_only_cupy_is_at_fault(machine, failure, cause):
    machine(driver(), failure)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        sessions = [gpurt.InferenceSession(MODEL) for _ in range(3)]
    (warning,) = seen
    assert warning.filename == __file__
    for message in str(warning.message), *(session.fallback_reason for session in sessions):
        assert cause in message
        assert INSTALL_13 in message


@pytest.mark.filterwarnings("error")
def test_asking_for_the_cpu_looks_at_no_gpu(machine):
    machine(driver(), BROKEN)
    assert gpurt.InferenceSession(MODEL, device="cpu").fallback_reason is None


@pytest.mark.parametrize("asked", [{"device": "cuda"}, {"device": "cuda:0"}, {"providers": [CUDA]}])
@pytest.mark.parametrize(("library", "reason"), [(None, "no NVIDIA"), (driver(), "pip install")])
def test_cuda_never_falls_back(machine, asked, library, reason):
    machine(library)
    with pytest.raises(gpurt.DeviceError, match=reason):
        gpurt.InferenceSession(MODEL, **asked)


@pytest.mark.parametrize(
    ("library", "builds", "command"),
    [
        (driver(13010), [], INSTALL_13),
        (driver(12040), [], INSTALL_12),
        (driver(13000, (7, 5)), ["cupy-cuda13x"], INSTALL_13),
        (driver(13000, (7, 0)), [], INSTALL_12),
        (driver(12040), ["cupy-cuda13x"], f"pip uninstall -y cupy-cuda13x && {INSTALL_12}"),
        (driver(), ["cupy", "cupy-cuda13x"], f"pip uninstall -y cupy cupy-cuda13x && {INSTALL_13}"),
        (None, [], INSTALL_13),
    ],
)
def test_install_command_suits_the_machine(machine, library, builds, command):
    machine(library, builds=builds)
    assert cuda_driver.install_command() == command


@pytest.mark.parametrize(
    "library", [None, SimpleNamespace(), driver(0), SimpleNamespace(cuDriverGetVersion=lambda _: 3)]
)
def test_a_driver_that_cannot_say_has_no_version(machine, library):
    machine(library)
    assert cuda_driver.driver_version() is None


def test_driver_version_through_ctypes(machine):
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    def version(out):
        out[0] = 11080
        return 0

    machine(SimpleNamespace(cuDriverGetVersion=version))
    assert cuda_driver.driver_version() == (11, 8)
    assert cuda_driver.remedy().startswith("update the driver")


@pytest.mark.parametrize(
    ("environment", "device", "providers", "options", "request_"),
    [
        (None, None, None, None, "auto"),
        ("", None, [], None, "auto"),
        ("cuda:1", None, None, None, "cuda:1"),
        ("cuda", "cpu", None, None, "cpu"),
        ("cuda", None, [CPU], None, "cpu"),
        ("cpu", None, [CUDA], None, "cuda"),
        ("cpu", None, [CUDA, CPU], None, "cpu"),
        ("cpu", None, [(CUDA, {"device_id": 1}), CPU], None, "cpu"),
        (None, None, [CUDA, CPU], None, "auto"),
        (None, None, (CPU, CUDA), None, "cpu"),
        (None, None, ["TensorrtExecutionProvider", CUDA, CPU], None, "auto"),
        (None, None, [(CUDA, {"device_id": 2, "gpu_mem_limit": 1})], None, "cuda:2"),
        (None, None, [CUDA, CPU], [{"device_id": "3"}, {}], "auto:3"),
        (None, "cuda", [(CUDA, {"device_id": 2}), CPU], None, "cuda:2"),
        (None, "cuda:1", [CUDA], None, "cuda:1"),
        (None, "cpu", [CUDA, CPU], None, "cpu"),
    ],
)
def test_who_decides(monkeypatch, environment, device, providers, options, request_):
    if environment is not None:
        monkeypatch.setenv("GPURT_DEVICE", environment)
    assert selection.requested(device, providers, options) == request_


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"device": "cuda", "providers": [CPU]}, "conflicts"),
        ({"device": "cpu", "providers": [CUDA]}, "conflicts"),
        ({"device": "auto", "providers": [CUDA]}, "conflicts"),
        ({"device": "cuda:0", "providers": [(CUDA, {"device_id": 1})]}, "conflicts"),
        ({"device": "gpu"}, "device is 'gpu', expected"),
        ({"device": "cuda:-1"}, "expected"),
        ({"device": 0}, "expected"),
        ({"providers": ["CoreMLExecutionProvider"]}, "gpurt has only"),
        ({"providers": [3]}, "a provider is 3"),
        ({"providers": [(CUDA, "fast")]}, "a provider is"),
        ({"providers": [(CUDA, {"device_id": "first"})]}, "device_id"),
        ({"providers": [CUDA, CPU], "provider_options": [{}]}, "one dict for each"),
    ],
)
def test_bad_requests_are_refused(asked, message):
    with pytest.raises(gpurt.InputError, match=message):
        gpurt.InferenceSession(MODEL, **asked)


def test_a_bad_environment_variable_is_named(monkeypatch):
    monkeypatch.setenv("GPURT_DEVICE", "gpu")
    with pytest.raises(gpurt.InputError, match="GPURT_DEVICE is 'gpu'"):
        gpurt.InferenceSession(MODEL)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error")
def test_auto_takes_a_working_gpu():
    session = gpurt.InferenceSession(MODEL)
    assert (session.device, session.fallback_reason) == ("cuda:0", None)
    assert session.get_providers() == gpurt.get_available_providers() == [CUDA, CPU]
    with pytest.raises(gpurt.DeviceError, match="there is no GPU 999"):
        gpurt.InferenceSession(MODEL, device="cuda:999")


@pytest.mark.cuda
@pytest.mark.parametrize("capability", [(5, 2), (6, 1)])
def test_a_card_before_volta_is_refused_with_the_reason(monkeypatch, capability):
    monkeypatch.setattr("cupy.cuda.runtime.deviceGetAttribute", lambda at, _: capability[at - 75])
    reason = "too old: its compute capability is {}.{}, and gpurt needs 7.0".format(*capability)
    with pytest.warns(RuntimeWarning, match=reason):
        session = gpurt.InferenceSession(MODEL)
    assert session.device == "cpu"
    assert session.fallback_reason.endswith(reason)
    with pytest.raises(gpurt.DeviceError, match=reason):
        gpurt.InferenceSession(MODEL, device="cuda")
    status, text = doctor()
    assert (status, "too old" in text, "pip install" in text) == (1, True, False)


@pytest.mark.cuda
@pytest.mark.parametrize("version", ["13.6.0", "14.0.1", "14.2.0rc1"])
def test_an_old_cupy_is_named_with_the_command_that_mends_it(monkeypatch, version):
    monkeypatch.setattr("cupy.__version__", version)
    with pytest.raises(gpurt.DeviceError, match=rf"version {version}.*pip install.*>=14\.2"):
        gpurt.InferenceSession(MODEL, device="cuda")


def test_the_requirements_admit_only_what_the_code_works_with():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    extras = project["project"]["optional-dependencies"]
    for (cupy,) in extras["cuda12"], extras["cuda13"]:
        assert str(Requirement(cupy).specifier) == f">={cuda_driver.OLDEST_CUPY}"
    (numba,) = (Requirement(x) for x in project["project"]["dependencies"] if x.startswith("numba"))
    assert "<" in {bound.operator for bound in numba.specifier}


@pytest.mark.cuda
def test_a_program_that_embeds_python_is_not_started_again_to_find_the_gpu(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    monkeypatch.setattr(selection, "_passes_elsewhere", None)
    assert gpurt.get_device() == "GPU"


def test_a_hidden_gpu_is_no_cause_for_a_warning():
    hidden = {"CUDA_VISIBLE_DEVICES": "", "CUDASIM_DEVICES": "0"}
    command = [sys.executable, "-m", "gpurt", "demo"]
    done = subprocess.run(command, env=os.environ | hidden, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Scored on cpu, because" in done.stdout


def doctor(*arguments):
    result = CliRunner().invoke(app, ["doctor", *arguments])
    return result.exit_code, " ".join(result.output.split())


@pytest.mark.parametrize(("failure", "state"), [(MISSING, "missing"), (BROKEN, "broken")])
def test_doctor_names_the_command_that_mends_cupy(machine, failure, state):
    machine(driver(12040), failure)
    status, text = doctor()
    assert status == 1
    assert f"driver ok supports CUDA 12.4 CuPy {state}" in text
    assert "test kernel skipped" in text
    assert INSTALL_12 in text


def test_doctor_is_content_without_a_gpu(machine):
    machine(None)
    status, text = doctor()
    assert status == 0
    assert "CPU ok" in text
    assert "driver missing" in text
    assert "runs on the CPU" in text


@pytest.mark.cuda
def test_doctor_on_a_working_gpu():
    status, text = doctor()
    assert status == 0
    assert all(f"{part} ok" in text for part in ("driver", "CuPy", "NVRTC", "kernel", "cuBLAS"))
    status, text = doctor("--device", "cuda:999")
    assert status == 1
    assert "there is no GPU 999" in text
    assert "pip install" not in text


@pytest.mark.cuda
def test_doctor_notices_a_missing_cublas(monkeypatch):
    from gpurt.devices.cuda.support import cublas

    def absent():
        raise gpurt.DeviceError("matrix products need cuBLAS (libcublas.so: No such file)")

    monkeypatch.setattr(cublas, "_library", absent)
    status, text = doctor()
    assert status == 1
    assert "test kernel ok" in text
    assert "cuBLAS missing" in text
    assert cuda_driver.install_command() in text
