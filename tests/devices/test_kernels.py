"""What can be checked of the kernels without a GPU."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import gpurt
from gpurt.devices.cuda.support import sources
from gpurt.devices.protocols import Kernels

CUDA_FILES = sorted(path.name for path in sources.FOLDER.glob("*.cu"))


def instances(file):
    text = (sources.FOLDER / file).read_text(encoding="utf-8")
    return re.findall(r"^\s*// compile: (.+)$", text, re.MULTILINE)


@pytest.mark.parametrize("file", CUDA_FILES)
def test_every_kernel_lists_an_instance(file):
    text = (sources.FOLDER / file).read_text(encoding="utf-8")
    kernels = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", text)
    assert instances(file)
    assert set(kernels) <= {name.partition("<")[0] for name in instances(file)}


@pytest.fixture(scope="module")
def nvrtc():
    bindings = pytest.importorskip("cupy_backends.cuda.libs.nvrtc", exc_type=ImportError)
    try:
        bindings.getVersion()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"NVRTC cannot be loaded: {error}")
    return bindings


@pytest.mark.nvrtc
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", CUDA_FILES)
def test_instances_compile(nvrtc, file, architecture):
    program = nvrtc.createProgram(sources.read(file), file, (), ())
    try:
        for name in instances(file):
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, ("--std=c++17", "-ftz=true", f"-arch={architecture}"))
        machine_code = nvrtc.getCUBIN(program)
        for name in instances(file):
            assert nvrtc.getLoweredName(program, name).encode() in machine_code
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program), pytrace=False)
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("side", ["cpu", "cuda"])
def test_every_module_of_a_device_is_one_that_mypy_checks_against_its_protocol(side):
    nodes = ast.walk(ast.parse(inspect.getsource(Kernels)))
    (checked,) = (n for n in nodes if getattr(n, "module", "") == f"gpurt.devices.{side}")
    files = (Path(gpurt.__file__).parent / "devices" / side).glob("[!_]*.py")
    assert {alias.name for alias in checked.names} == set(Kernels.__annotations__)
    assert {file.stem for file in files} == set(Kernels.__annotations__)
