"""The ONNX standard's node tests, with its own comparison and tolerances, on both devices."""

import re
import tempfile
import tomllib
from pathlib import Path

import pytest
from onnx.backend.test.runner import Runner

import gpurt

from standard_cases import Cases

KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())
CASES = pytest.StashKey[Cases]()


def pytest_generate_tests(metafunc):
    config = metafunc.config
    if hasattr(config, "cache"):
        folder = config.cache.mkdir("standard")
    else:
        temporary = tempfile.TemporaryDirectory()
        config.add_cleanup(temporary.cleanup)
        folder = Path(temporary.name)
    cases = config.stash[CASES] = Cases(folder)
    config.add_cleanup(cases.close)
    metafunc.parametrize(("name", "target"), list(_parameters(cases.operators)))


def _parameters(operators):
    # A simulated device has time for one case of each operator.
    sample = {operator: name for name, operator in reversed(operators.items()) if operator}
    for name, operator in operators.items():
        marks = [
            pytest.mark.xfail(reason=failure["reason"], strict=True)
            for failure in KNOWN_FAILURES["failure"]
            if re.fullmatch("|".join(failure["cases"]), name)
        ]
        yield pytest.param(name, "CPU", marks=marks, id=f"{name}-cpu")
        slow = [] if sample.get(operator) == name else [pytest.mark.slow]
        yield pytest.param(name, "CUDA", marks=[*marks, *slow, pytest.mark.cuda], id=f"{name}-cuda")


def test_standard(pytestconfig, name, target):
    case = pytestconfig.stash[CASES][name]
    prepared = gpurt.backend.prepare(case.model, target)
    for inputs, expected in case.data_sets:
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
