"""The ONNX standard's node tests, with its own comparison and tolerances, on both devices."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.runner import Runner

import gpurt

from standard_cases import cases_of

KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())


def pytest_generate_tests(metafunc):
    cases = cases_of(metafunc.config)
    metafunc.parametrize(("name", "target"), list(_parameters(cases.operators)))


def _parameters(operators):
    # A quick run on a simulated device takes one case of each operator.
    sample = {operator: name for name, operator in reversed(operators.items()) if operator}
    for name, operator in operators.items():
        yield pytest.param(name, "CPU", marks=_expected_failures(name, "CPU"), id=f"{name}-cpu")
        marks = [pytest.mark.cuda, *_expected_failures(name, "CUDA")]
        if sample.get(operator) != name:
            marks.append(pytest.mark.slow)
        yield pytest.param(name, "CUDA", marks=marks, id=f"{name}-cuda")


def _expected_failures(name, target):
    return [
        pytest.mark.xfail(reason=failure["reason"], strict=not failure.get("may_pass"))
        for failure in KNOWN_FAILURES["failure"]
        if re.fullmatch("|".join(failure["cases"]), name)
        and target in failure.get("devices", [target])
        and onnx.__version__.startswith(failure.get("onnx", ""))
    ]


def test_standard(pytestconfig, name, target):
    case = cases_of(pytestconfig)[name]
    prepared = gpurt.backend.prepare(case.model, target)
    # The second run on the same shapes is recorded, and the third is a replay. Nothing of the
    # second's data may be left in it.
    for inputs, expected in case.data_sets:
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)
        with suppress(gpurt.Error):
            prepared.run([_disturbed(x) for x in inputs])
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)


def _disturbed(x):
    """Other data of the same kind. Vectors of int64 are mostly shapes, which must recur."""
    if not isinstance(x, np.ndarray) or (x.dtype == np.int64 and x.ndim < 2):
        return x
    return np.roll(x, 1)
