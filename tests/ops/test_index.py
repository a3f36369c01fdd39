"""The index of operators agrees with their registrations. Run this file to rewrite the index."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx.parser

from gpurt.graph import INTERNAL
from gpurt.ops import index, registry

# Many registrations are made by helpers, so an operator's file is the one that was being imported.
SPY = """
import inspect, json, sys
from gpurt.ops import registry

files, make = {}, registry.Operator

def spy(name, *arguments, **facts):
    frame = inspect.currentframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    files.setdefault(frame.f_globals["__name__"].removeprefix("gpurt.ops."), []).append(name)
    return make(name, *arguments, **facts)

registry.Operator = spy
registry.all_operators()
json.dump(files, sys.stdout)
"""
# Without the package's own imports, which would register operators before the spy is in place.
BARE = f"""
import sys, types
sys.modules["gpurt"] = types.ModuleType("gpurt")
sys.modules["gpurt"].__path__ = [{str(Path(index.__file__).parents[1])!r}]
"""


def registrations():
    files = json.loads(subprocess.check_output([sys.executable, "-c", BARE + SPY]))
    return {file: sorted(set(names)) for file, names in sorted(files.items())}


def test_the_index_has_every_file_of_each_operator_that_it_lists_or_that_a_model_can_name():
    listed = {(file, name) for file, names in index.FILES.items() for name in names.split()}
    names = {name for domain, name in registry.all_operators() if domain != INTERNAL}
    names |= {name for _, name in listed}
    found = {(file, name) for file, own in registrations().items() for name in own if name in names}
    assert listed == found, "run `python tests/ops/test_index.py`"


def test_an_operator_that_the_index_lacks_is_still_found():
    code = """
from gpurt.ops import index, registry
del index.FILES["signal"]
assert "gpurt.ops.signal" not in sys.modules and registry.find("", "DFT", 20)
"""
    subprocess.run([sys.executable, "-c", BARE + code], check=True)


def test_a_tabular_model_imports_no_operators_of_networks():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["ai.onnx.ml" : 3]>
        g (float[N, 1] x) => (float[N, 1] y) {
            y = ai.onnx.ml.LinearRegressor<coefficients = [2.0], intercepts = [1.0]>(x)
        }""")
    code = """
import sys, numpy, gpurt
session = gpurt.InferenceSession(sys.stdin.buffer.read(), device="cpu")
assert session.run(None, {"x": numpy.ones((1, 1), "f")})[0] == 3
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], input=model.SerializeToString())
    unwanted = "attention", "convolution", "recurrent", "quantize", "ml.trees"
    assert not {f"gpurt.ops.{name}" for name in unwanted} & set(printed.decode().split())


def _entry(file, names):
    if len(line := f'    "{file}": "{" ".join(names)}",') <= 100:
        return line
    indents = {"initial_indent": f'    "{file}": """', "subsequent_indent": " " * 8}
    return textwrap.fill(" ".join(names) + '""",', 100, **indents)


if __name__ == "__main__":
    table = "".join(f"{_entry(*item)}\n" for item in registrations().items())
    path = Path(index.__file__)
    path.write_text(
        re.sub(r"(?<=FILES = \{\n).*?(?=\})", table, path.read_text(), count=1, flags=re.S)
    )
