import runpy
from pathlib import Path

import pytest


def test_the_table_of_operators_is_current():
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "operators.py")
    page = script["PAGE"].read_text(encoding="utf-8")
    if not page.startswith(script["STAMP"]):
        assert page.startswith(script["STAMP"].partition(" with onnx ")[0])
        pytest.skip("the page was written with another version of onnx")
    assert page == script["render"](), "run `python docs/operators.py`"
