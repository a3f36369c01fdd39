"""What can be checked of the kernels without a GPU."""

import ast
import re
from pathlib import Path

import pytest

import gpurt
from gpurt.backends import sources

PACKAGE = Path(gpurt.__file__).parent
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


def modules_in_use():
    """Every NAME in `xp.kernels.NAME`."""
    text = "\n".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    return sorted(set(re.findall(r"\bxp\.kernels\.([a-z]\w*)", text)))


def interface(backend, module):
    """The parameters of what operators can call: the public functions that take `xp` first."""
    tree = ast.parse((PACKAGE / "backends" / backend / f"{module}.py").read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
    return {
        node.name: ast.unparse(node.args)
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith("_")
        and [parameter.arg for parameter in node.args.args[:1]] == ["xp"]
    }


@pytest.mark.parametrize("module", modules_in_use())
def test_both_backends_offer_the_same_functions(module):
    assert interface("cpu", module) == interface("cuda", module) != {}
