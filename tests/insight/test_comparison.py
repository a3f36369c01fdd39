from dataclasses import replace

import numpy as np
import pytest

from gpurt import SessionOptions
from gpurt.cli import demo_model
from gpurt.devices.selection import choose
from gpurt.engine import Engine
from gpurt.insight.comparison import Tolerance, compare

from models import INF, NAN, f16, f32, graph, i64, session, text


class Altered:
    """An engine that gives the chosen results for some values, as a faulty device would."""

    def __init__(self, engine, **results):
        self._engine, self._results = engine, results

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def run(self, names, *rest):
        found = zip(names, self._engine.run(names, *rest), strict=True)
        return [self._results.get(name, value) for name, value in found]


def engine(source):
    return session(graph(source), "cpu", optimize=False)._engine


def test_both_devices_agree_on_the_demo(device):
    other = session(demo_model.build(), device)._engine
    reference = Engine(replace(other.request, options=SessionOptions()), other.model, choose("cpu"))
    found = compare(reference, other, demo_model.customers(), Tolerance())
    assert found.first_difference is None
    assert [(v.name, v.elements) for v in found.outputs] == [("label", 5), ("probability", 10)]
    assert "votes" in [verdict.name for verdict in found.values]


def test_the_earliest_wrong_value_is_blamed():
    right = engine("g (float[N] x) => (float[N] y) { a = Neg(x) b = Abs(a) y = Neg(b) }")
    wrong = Altered(right, b=f32([1, 2.5, 3]), y=f32([-1, -2.5, -3]))
    found = compare(right, wrong, {"x": f32([1, 2, 3])}, Tolerance())
    first = found.first_difference
    assert (first.name, first.node.label, first.differing) == ("b", "Abs node 'b'", 1)
    assert (first.examples, first.largest_gap) == ([("[1]", "2.0", "2.5")], 0.5)
    assert found.outputs[0].differing == 1
    assert compare(right, wrong, {"x": f32([1, 2, 3])}, Tolerance(0.3)).first_difference is None


@pytest.mark.parametrize(
    ("want", "got", "examples"),
    [
        (f32([NAN, INF, 1]), f32([NAN, INF, 1.0001]), []),
        (f16([1]), f16([1.005]), []),
        (f32([NAN, INF]), f32([0, -INF]), [("[0]", "nan", "0.0"), ("[1]", "inf", "-inf")]),
        (i64([2**60]), i64([2**60 + 1]), [("[0]", str(2**60), str(2**60 + 1))]),
        (text("a"), text("b"), [("", "a", "b")]),
        (f32([1]), f32([[1]]), [("", "float[1]", "float[1, 1]")]),
        (f32([]), f32([]), []),
        (None, None, []),
        (None, [], [("", "nothing", "a list of 0")]),
        ([f32([1]), f32([2])], [f32([1]), f32([3])], [("[1][0]", "2.0", "3.0")]),
        ([{"a": 0.5, "b": 0.5}], [{"a": 0.5, "b": 0.7}], [("[0, 1]", "0.5", "0.7")]),
        ({"a": 1}, {"a": 2}, [("['a']", "1", "2")]),
        (np.zeros(9), np.ones(9), [(f"[{i}]", "0.0", "1.0") for i in range(5)]),
    ],
)
def test_what_counts_as_a_difference(want, got, examples):
    base = engine("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    found = compare(Altered(base, y=want), Altered(base, y=got), {"x": f32([1])}, Tolerance())
    assert found.outputs[0].examples == examples
    assert (found.first_difference is None) == (not examples)
