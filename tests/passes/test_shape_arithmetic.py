"""Arithmetic on shapes is no step of a run, and its results are those that the steps would give."""

import itertools
import re

import numpy as np
import pytest

import gpurt
from gpurt.ops import dimensions

from models import assert_same, f32, graph, i64, run_onnxruntime, session, step_types

CONSTANTS = {"zero": i64([0]), "one": i64([1]), "two": i64([2]), "minus": i64([-1])}
LENGTHS = "s = Shape(x) a = Slice(s, zero, one) b = Slice(s, one, two)"


def model_of(nodes, inputs="float[A, B] x", outputs="y"):
    return graph(f"g ({inputs}) => ({outputs}) {{ {LENGTHS} {nodes} }}", constants=CONSTANTS)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def random_arithmetic(rng):
    """Nodes that each give a vector of one integer, and the names of those."""
    forms = ["Add({}, {})", "Sub({}, {})", "Mul({}, {})", "Max({}, {})", "Min({}, {})", "Neg({})"]
    forms += ["Div({}, two)", "Mod({}, two)", "Where(Equal({}, {}), a, {})", "Abs({})"]
    forms += ["Where(Less({}, {}), {}, minus)", "Where(Equal({}, minus), one, {})"]
    forms += ["Cast<to = 7>(Sqrt(Cast<to = 1>(Abs({}))))", "Gather(Concat<axis = 0>({}, {}), one)"]
    forms += [
        "Shape<start = 1>(Slice(x, {}, {}, one))",
        "Shape(Range(Squeeze({}), Squeeze({}), Squeeze(one)))",
    ]
    forms += ["ReduceProd(Concat<axis = 0>({}, {}))", "Cast<to = 7>(Cast<to = 9>({}))"]
    names, lines = ["a", "b", *CONSTANTS], []
    for i in range(6):
        lines.append(f"v{i} = " + rng.choice(forms).format(*rng.choice(names[-7:] + names[:2], 3)))
        names.append(f"v{i}")
    return unnested("\n".join(lines)), names[-6:]


def unnested(text):
    """ONNX's syntax has no calls within calls."""
    lines, fresh = [], (f"t{i}" for i in itertools.count())
    for line in text.splitlines():
        while line.count("(") > 1:
            inner = re.search(r"\w+(<[^>]*>)?\([^()]*\)", line)[0]
            lines.append(f"{(name := next(fresh))} = {inner}")
            line = line.replace(inner, name, 1)
        lines.append(line)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(60))
def test_random_arithmetic_is_one_step_with_the_same_results(seed):
    nodes, outputs = random_arithmetic(np.random.default_rng(seed))
    model = model_of(nodes, outputs=", ".join(f"int64[1] {name}" for name in outputs))
    loaded = session(model, "cpu")
    assert step_types(loaded) in (["Dimensions"], [])
    for shape in itertools.product([0, 1, 2, 7], repeat=2):
        feeds = {"x": ramp(*shape)}
        assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds))


def test_it_is_evaluated_once_for_each_set_of_shapes(device, monkeypatch):
    loaded = session(model_of("t = Concat<axis = 0>(b, a) y = Reshape(x, t)"), device)
    calls, bindings = [], dimensions.bindings
    monkeypatch.setattr(dimensions, "bindings", lambda *given: calls.append(1) or bindings(*given))
    for shape in [(2, 3), (4, 3), (2, 3), (4, 3), (2, 3)]:
        assert_same(loaded.run(None, {"x": ramp(*shape)}), [ramp(*shape[::-1])])
    assert len(calls) == 2


def test_a_result_is_the_callers_own(device):
    loaded, feeds = session(model_of("y = Mul(s, two)"), device), {"x": ramp(2, 3)}
    for _ in range(3):
        (y,) = loaded.run(None, feeds)
        assert y.tolist() == [4, 6]
        y[:] = 0


def test_the_shape_of_a_computed_reshape_is_known():
    nodes = "t = Concat<axis = 0>(b, a, one) r = Reshape(x, t) q = Reshape(r, s) y = Shape(q)"
    assert step_types(session(model_of(nodes), "cpu")) == ["Dimensions"]


@pytest.mark.parametrize(("shape", "other"), [((2, 6), 3), ((2, 6), 0), ((0, 6), 3), ((2, 6), 1)])
def test_a_computed_length_of_zero_or_minus_one_keeps_its_meaning(device, shape, other):
    nodes = """n = Shape(z)  less = Sub(n, two)  first = Concat<axis = 0>(n, minus)
        second = Concat<axis = 0>(less, b)  y = Reshape(x, first)  ys = Shape(y)"""
    nodes += " w = Reshape(x, second) ws = Shape(w)" * (other == 1)
    outputs = "float[?, ?] y, int64[2] ys" + ", int64[2] ws" * (other == 1)
    model = model_of(nodes, "float[A, B] x, float[C] z", outputs)
    feeds = {"x": ramp(*shape), "z": ramp(other)}
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("first", "second"), [((2, 5), (1, 5)), ((2, 5), (0, 3)), ((0, 4), (1, 5))]
)
def test_an_empty_part_of_any_shape_does_not_decide_the_whole(device, first, second):
    nodes = "y = Concat<axis = 0>(x, z) joined = Shape(y)"
    loaded = session(model_of(nodes, "float[A, B] x, float[C, D] z", "y, joined"), device)
    y, joined = loaded.run(None, {"x": ramp(*first), "z": ramp(*second)})
    assert list(y.shape) == joined.tolist() == [first[0] + second[0], 5]


def test_two_dimensions_of_one_name_may_differ(device):
    loaded = session(model_of("y = Sub(a, b)", "float[N, N] x"), device)
    assert loaded.run(None, {"x": ramp(5, 2)})[0].tolist() == [3]


def test_a_length_that_depends_on_the_data_is_measured(device):
    loaded = session(model_of("found = NonZero(x) n = Shape(found) y = Add(n, a)"), device)
    assert loaded.run(None, {"x": f32([[1, 0, 2]])})[0].tolist() == [3, 3]


def test_a_failure_names_the_node(device):
    loaded = session(model_of("y = Div(a, b)"), device)
    with pytest.raises(gpurt.InputError, match="Div node 'y'.*division by zero"):
        loaded.run(None, {"x": ramp(2, 0)})


@pytest.mark.parametrize("step", ["Mul(v{0}, v{0})", "Div(v{0}, two)", "Mod(v{0}, b)"])
def test_endless_arithmetic_stays_bounded_and_right(step):
    nodes = "v0 = Add(a, b) " + " ".join(f"v{i + 1} = {step.format(i)}" for i in range(400))
    model, feeds = model_of(nodes, outputs="int64[1] v400"), {"x": ramp(4, 3)}
    assert_same(session(model, "cpu").run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("then", ["Identity(p)", "Max(p, c)", "Div(p, c)"])
@pytest.mark.parametrize("product", ["Mul(c, Cast<to = 6>(k))", "Cast<to = 6>(Mul(a, k))"])
def test_int32_arithmetic_wraps_around_at_each_step(product, then):
    nodes = f"c = Cast<to = 6>(a)\n p = {product}\n y = Cast<to = 7>({then})"
    model = model_of(
        f"k = Constant<value_ints = [{2**30}]>() {unnested(nodes)}", outputs="int64[1] y"
    )
    feeds = {"x": ramp(7, 2)}
    assert_same(session(model, "cpu").run(None, feeds)[0], run_onnxruntime(model, feeds)[0])
